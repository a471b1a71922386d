"""From labelled files to a calibrated detector: `train`, updates and `calibrate`."""
