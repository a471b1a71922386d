"""Architectures, the tile engine, calibration and model files."""
