"""JSON to store: split the file, spill sorted runs, group them by image, publish."""
