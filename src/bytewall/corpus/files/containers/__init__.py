"""A reader for each kind of container. The table in `signatures` says which one takes a file."""
