"""Making new datasets from parts of others. Every command writes its result through rewrite.py.

select.py     `subset` and `split`, with choice.py, relabel.py and invalid.py for their options
merge.py      `merge`, with members.py, references.py and overlay.py
edit.py       `lightcoco.edit`
categories.py, renumber.py    finding and joining categories, and giving out new ids, for several of these
"""
