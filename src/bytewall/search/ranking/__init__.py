"""Which models to attack, and which one wins. It sees only figures, never a model or a file."""
