"""The names by which pickles from lightcoco 0.1 find their classes."""
