"""What is wrong with the data in a store."""
