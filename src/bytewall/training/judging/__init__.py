"""The one judge of labels on gram evidence, for `audit` and for the training of every architecture."""
