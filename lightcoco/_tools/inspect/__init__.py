"""Looking into a dataset: info.py describes it, and show.py has draw.py draw it."""
