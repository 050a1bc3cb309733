"""Lists and dicts that read their items on demand, and keep edits to them."""
