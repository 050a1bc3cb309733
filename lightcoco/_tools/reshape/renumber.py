"""New ids for the images or annotations whose ids an earlier input has taken."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import numpy as np
import xxhash

from lightcoco._store.block import Block
from lightcoco._store.reader import Store

_LEAST_HASH = 2**53  # below this, a key that is not an int's comes from a whole float, such as 7.0
_ALL = slice(None)


class Renumbering:
    """The ids of one table of one input that change. They are held as sorted keys, eight bytes each."""

    def __init__(self, store: Store, table: str, keys: np.ndarray, first: int, tag: str) -> None:
        self.store, self.table, self.keys, self.first, self.tag = store, table, keys, first, tag

    def ranks(self, block: Block, rows: Any = _ALL) -> np.ndarray:
        """For each row, its id's place among those that change, or -1."""
        keys, present = block.id_keys(self.table, rows)
        if not len(self.keys):
            return np.full(len(keys), -1)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where(present & (self.keys[places] == keys), places, -1)

    def new_id(self, old: Any, rank: int) -> Any:
        # A string stays one: ids of mixed types cannot be sorted.
        return f"{old}-{self.tag}" if isinstance(old, str) else self.first + rank

    def pairs(self) -> Iterator[list[list[Any]]]:
        """Each [old, new] once, a block at a time."""
        done = np.zeros(len(self.keys), bool)
        for block in self.store.scan() if len(self.keys) else ():
            ranks, rows = np.unique(self.ranks(block), return_index=True)
            fresh = (ranks >= 0) & ~done[ranks]
            ranks, rows = ranks[fresh], rows[fresh]
            done[ranks] = True
            olds = self.keys[ranks].tolist()
            for at in np.flatnonzero(~block.has_integer_id(self.table, rows)).tolist():
                row = int(rows[at])
                olds[at] = block.image_id(row) if self.table == "images" else block.annotation(row)["id"]
            yield [[old, self.new_id(old, rank)] for old, rank in zip(olds, ranks.tolist())]


def renumberings(stores: Sequence[Store], table: str) -> list[Renumbering]:
    """New numbers start above every input's ids, so an id changes only if it collides."""
    first = max(_greatest_id(store, table) for store in stores) + 1
    checksums = "".join(store.contents.source_checksum for store in stores)
    taken, result = np.empty(0, np.int64), []
    for number, store in enumerate(stores):
        pieces = [np.empty(0, np.int64)]
        # A results file's image ids refer to another file, and must go on doing so.
        if table in store.tables:
            pieces += [keys[present] for keys, present in (block.id_keys(table) for block in store.scan())]
        keys = _distinct(np.concatenate(pieces))
        del pieces
        places = np.searchsorted(taken, keys).clip(max=len(taken) - 1)
        collides = taken[places] == keys if len(taken) else np.zeros(len(keys), bool)
        tag = xxhash.xxh32_hexdigest(f"{checksums}{number}".encode())
        result.append(Renumbering(store, table, keys[collides], first, tag))
        first += int(collides.sum())
        taken = np.sort(np.concatenate([taken, keys[~collides]]), kind="stable")
    return result


def _distinct(keys: np.ndarray) -> np.ndarray:
    """As np.unique, whose hash table in numpy 2 takes several times the memory."""
    keys.sort()
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]]


def _greatest_id(store: Store, table: str) -> int:
    greatest = 0
    for block in store.scan():
        keys, present = block.id_keys(table)
        is_number = block.has_integer_id(table) | (keys < _LEAST_HASH)
        greatest = max(greatest, int(keys[present & is_number].max(initial=0)))
    return greatest
