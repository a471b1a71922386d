"""The parts of `audit`: finding the samples' neighbours, and writing the corrected label file."""
