"""The neural architectures, their engine, and other projects' checkpoints."""
