"""Finding the most robust model of many: proxies, a predictor and search scenarios."""
