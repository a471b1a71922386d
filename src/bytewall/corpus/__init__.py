"""Folders, archives and label files, turned into an index of samples that are read on demand."""
