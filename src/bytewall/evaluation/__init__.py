"""How well a detector detects, and how far it resists."""
