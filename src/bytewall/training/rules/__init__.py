"""Learning rules in four passes over the corpus. Nothing here needs torch."""
