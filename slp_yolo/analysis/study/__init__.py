"""`slp-yolo study`: variants of a model, trained over seeds and compared."""
