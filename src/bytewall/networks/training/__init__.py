"""The one loop that trains every network, with its augmentations and checkpoints."""
