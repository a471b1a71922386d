"""Attacks as measurements: they edit bytes in memory and report scores."""
