"""Scripts for people who work on lightcoco."""
