"""What every architecture shares: the protocol, the detector, calibration and model files."""
