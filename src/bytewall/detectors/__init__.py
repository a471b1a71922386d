"""What a detector is, its architectures, proofs, calibration and model files."""
