"""What a search keeps on disk, in this version and in earlier ones."""
