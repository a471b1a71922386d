"""One training loop, its augmentations and its checkpoints."""
