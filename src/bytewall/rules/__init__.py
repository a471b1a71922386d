"""Monotone rules over exact grams: "at least k of these n 8-byte strings". Nothing here needs torch."""
