"""`lightcoco cache`: what the cache directory holds, and removing it."""
