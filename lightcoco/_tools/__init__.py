"""The commands other than `convert` and `run`.

inspect/      `info` and `show`
validate/     `validate`
reshape/      `subset`, `split`, `merge` and `lightcoco.edit`
watch/        `watch`
cache.py      `cache` and `cache prune`
shapes.py     the kinds of file that a command refuses
"""
