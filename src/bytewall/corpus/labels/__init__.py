"""Labels, dates and splits from folder names and label files."""
