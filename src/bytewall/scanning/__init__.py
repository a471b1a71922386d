"""Verdicts on files as they are found."""
