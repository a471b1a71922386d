"""Which labels of PE files are wrong, judging by shared grams. `audit` and all training use it."""
