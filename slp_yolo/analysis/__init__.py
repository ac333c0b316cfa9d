"""Reports on trained detectors, and studies that train them."""
