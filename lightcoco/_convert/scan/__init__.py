"""The first pass: checking the JSON, and spilling its records as sorted runs.

walk.py                 goes through the file's top level. Start here
cursor.py, chunk.py     cut an array into chunks, which the kernel scans in parallel
facts.py, fields.py     what the index notes about each record, for those that the kernel leaves to Python
runs.py                 the spilled records
"""
