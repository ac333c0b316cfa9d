"""The label formats. Each module reads files into `Labels`, as written, and writes photos' boxes back out."""
