"""The on-disk format: the only package that knows how a store is laid out."""
