"""What is wrong with the data in a store.

faults.py lists the kinds of fault. validate.py runs the checks, reads the image files and makes the report. A check is
in indexed.py if the store's index can answer it, and in parsed.py or conventions.py if it needs the records.
"""
