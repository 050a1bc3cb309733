"""The commands other than `convert` and `run`.

inspect/      `info` and `show`
validate/     `validate`
reshape/      `subset`, `split`, `merge` and `lightcoco.edit`
watch/        `watch`
cache.py      `cache` and `cache prune`

They share reading.py (the rows of a store), choice.py (those that the user means), values.py (what a record holds) and
figures.py (plots).
"""
