"""What every other package may use. Nothing here knows the store format."""
