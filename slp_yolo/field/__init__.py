"""Jobs for a trained model in the field, and the demo."""
