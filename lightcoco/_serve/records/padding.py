"""The code that a scene-text file pads its words with, which in DeepSolo's files is the config's VOC_SIZE."""

from __future__ import annotations

from collections import Counter
from itertools import islice

import numpy as np

from lightcoco._base.errors import RecordError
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


def voc_size_of(store: Store) -> int:
    """For DeepSolo, which drops the words that are all padding."""
    # Only a word of one repeated code can be blank. Any other has -1 here.
    fills = store.cache.array("rec-fills", lambda: (np.unique(block.annotations["rec_fill"]) for block in store.scan()))
    greatest = int(fills.max(initial=-1))
    if greatest < 0:
        return 0  # every size gives the same records
    padding = padding_of(store)
    if padding is None or 0 < padding < greatest:
        raise RecordError(
            f"{store.path}: a word is only the code {greatest}, and the file's padding does not say whether that is "
            "blank. Pass the config's VOC_SIZE as voc_size."
        )
    return padding
