"""Learning rules in a few passes over the corpus; start at `learner`. Nothing here needs torch."""
