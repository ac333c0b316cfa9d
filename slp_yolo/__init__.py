"""Pepper detection in the field, as an add-on to Ultralytics."""
