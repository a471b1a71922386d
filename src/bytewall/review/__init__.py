"""What a model holds, and how one model differs from another."""
