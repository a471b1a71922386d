"""Real, harmless PE files with two stand-in tasks, and the demo that runs on them."""
