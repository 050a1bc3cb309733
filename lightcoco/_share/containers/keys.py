"""Finding a mapped dict's keys, by hashes that are the same in every process."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import xxhash

_STABLE = {int, str, bytes, bool, float}


def stable_hash(key: Any) -> int:
    """As with `hash`, equal keys have equal ones."""
    if isinstance(key, str):
        key = str.encode(key, "utf-8", "surrogatepass")
    if isinstance(key, bytes):
        return xxhash.xxh3_64_intdigest(key) >> 1
    if isinstance(key, tuple):
        return hash(tuple(map(stable_hash, key)))
    return 0 if key is None else hash(key)


def is_stable(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(is_stable, key))
    return key is None or ((type(key) in _STABLE or isinstance(key, (np.integer, np.str_))) and key == key)


def index_of(keys: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The keys' hashes in order, and the position of the key that has each."""
    hashes = np.fromiter(map(hash if set(map(type, keys)) == {int} else stable_hash, keys), np.int64, len(keys))
    order = np.argsort(hashes, kind="stable")
    return hashes[order], order
