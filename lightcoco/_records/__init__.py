"""Store to records: which images a dataset has, and what each looks like to a framework."""
