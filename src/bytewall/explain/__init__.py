"""Attributions: which bytes a score rests on."""
