"""The parts of `audit`: the judges of labels, and the corrected label file."""
