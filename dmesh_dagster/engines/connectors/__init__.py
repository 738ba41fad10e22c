"""One module for each kind of source that is not a local file."""
