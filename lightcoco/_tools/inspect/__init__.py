"""Looking into a dataset that is too large to load."""
