"""Flipped training labels: which classifier survives them (`flip`), and which labels are wrong (`audit`)."""
