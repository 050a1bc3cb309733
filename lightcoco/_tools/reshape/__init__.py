"""Making new datasets from parts of others."""
