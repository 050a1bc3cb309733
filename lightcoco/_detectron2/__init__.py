"""The names by which pickles from lightcoco 0.2 find their classes."""
