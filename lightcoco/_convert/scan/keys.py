"""Choosing the keys that packed records name by a number."""

from __future__ import annotations

import os
import re
from collections import Counter
from typing import BinaryIO, Iterable

from lightcoco._kernel.layout import INDEXED_KEYS, SPELLED_KEY

_KEY = re.compile(rb'"([^"\\\x00-\x1f]{1,64})"[ \t\r\n]*:')
WINDOWS, WINDOW_BYTES = 32, 1 << 14


def key_table(samples: Iterable[bytes]) -> tuple[str, ...]:
    """The commonest keys of some text. It is chosen before the scan, so that it does not depend on the workers."""
    counts = Counter(key.decode(errors="replace") for text in samples for key in _KEY.findall(text))
    common = (key for key, count in counts.most_common() if count > 1 and len(key.encode()) <= 64)
    return tuple(dict.fromkeys([*INDEXED_KEYS, *common]))[:SPELLED_KEY]


def spread_samples(file: BinaryIO) -> list[bytes]:
    size = os.fstat(file.fileno()).st_size
    return [os.pread(file.fileno(), WINDOW_BYTES, at) for at in range(0, size, max(size // WINDOWS, WINDOW_BYTES))]
