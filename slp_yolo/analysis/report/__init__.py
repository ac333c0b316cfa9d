"""`slp-yolo report`: trained detectors compared on one page."""
