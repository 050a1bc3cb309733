"""The first pass: checking the JSON, and spilling its records as sorted runs."""
