"""Lower bounds on a monotone detector's score under edits."""
