"""The parts of `audit`: judging labels by features, and writing the corrected label file."""
