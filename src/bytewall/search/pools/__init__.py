"""Where the models come from, and the jobs that train, measure and attack them."""
