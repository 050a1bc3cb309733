"""What is wrong with the data in a store.

faults.py lists the kinds of fault, and validate.py makes the report. A check is in indexed.py if the store's index can
answer it, in parsed.py or conventions.py if it needs the records, and in pictures.py if it needs the image files.
encodings.py and geometry.py read values that may be malformed.
"""
