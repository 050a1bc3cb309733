"""Making new datasets from parts of others. Every command writes its result through rewrite.py.

subset.py     `subset`, with repair.py and menders.py for faulty records
split.py      `split`
merge.py      `merge`, with members.py for the other top-level lists and pictures.py for file names
edit.py       `lightcoco.edit`
categories.py, renumber.py, references.py    changing categories and ids, and the fields that refer to them
"""
