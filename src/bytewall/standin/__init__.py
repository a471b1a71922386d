"""Real, harmless PE files with a stand-in task, and the demo that runs on them."""
