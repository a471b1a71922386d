"""The tile engine: embed, encode tiles locally, pool, then a small head."""
