"""Goodware sets: hashes of the strings of known clean software, which are never evidence."""

from pathlib import Path

BUNDLED = Path(__file__).with_name("bundled.goodware")
