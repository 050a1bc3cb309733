"""Making new datasets from parts of others. Every command writes its result through rewrite.py.

select.py     `subset` and `split`, with choice.py, groups.py and relabel.py for their options
repair.py     `subset --repair`, with menders.py; invalid.py drops what cannot be mended
merge.py      `merge`, with members.py, references.py, file_names.py and overlay.py
edit.py       `lightcoco.edit`
categories.py, renumber.py    finding and joining categories, and giving out new ids, for several of these
"""
