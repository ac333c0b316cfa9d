"""Training, validation, prediction and export: our subclasses of Ultralytics' classes, and their parts."""
