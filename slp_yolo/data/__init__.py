"""Reading, checking and augmenting datasets."""
