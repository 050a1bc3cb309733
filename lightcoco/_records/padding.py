"""The code that a scene-text file pads its words with, which in DeepSolo's files is the config's VOC_SIZE."""

from __future__ import annotations

from collections import Counter
from itertools import islice

from lightcoco._store.reader import Store

_WORDS_READ = 2000


def padding_of(store: Store) -> int | None:
    """The code that most of the first words end in twice, if there is one. DeepSolo++ pads with 0."""
    if "rec" not in store.annotations.fields:
        return None
    annotations = (block.annotation(row) for block in store.scan() for row in range(block.annotations.count))
    recs = (each.get("rec") for each in annotations)
    words = list(islice((rec for rec in recs if type(rec) is list and rec), _WORDS_READ))
    endings = Counter(word[-1] for word in words if type(word[-1]) is int and word[-2:] == [word[-1]] * 2)
    return next((code for code, count in endings.items() if 2 * count > len(words)), None)
