"""Finding and decoding files: folders, archives and the PE format."""
