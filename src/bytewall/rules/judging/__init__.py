"""Which labels are wrong, judging by each sample's neighbours. `audit` and all training use it."""
