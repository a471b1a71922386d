"""Learning rules in a few passes over the corpus; start at `learning`. Nothing here needs torch."""
