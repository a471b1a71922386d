"""Labelled samples and their features, for both `flip` and `audit`."""
