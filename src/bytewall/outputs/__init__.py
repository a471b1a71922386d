"""Results on disk: locked while they are made, never put over an input, and replaced whole."""
