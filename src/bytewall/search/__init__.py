"""Finding the most robust model of many: proxies, a predictor, search scenarios and the job runner."""
