"""New ids for images or annotations whose ids are taken: by an earlier input, or by another annotation."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence

import numpy as np
import xxhash

from lightcoco._store.block import Block, Record
from lightcoco._store.hazards import repeated_annotation_keys
from lightcoco._store.ids import identity
from lightcoco._store.reader import Store
from lightcoco._tools.reading import block_slice
from lightcoco._tools.reshape.rewrite import Rewrite

_LEAST_HASH = 2**53  # a smaller key is no hash but the id's own value, also for a float such as 7.0
_KEYS_AT_ONCE = 1 << 20
_NO_KEYS = np.empty(0, np.int64)

NewId = Callable[[Any, int], Any]  # takes the old id, and its rank among those that change


class Renumbering:
    """The ids of one table of one input that change. They are held as sorted keys, eight bytes each."""

    def __init__(self, store: Store, table: str, keys: np.ndarray = _NO_KEYS, first: int = 0, tag: str = "") -> None:
        self.store, self.table, self.keys, self.first, self.tag = store, table, keys, first, tag

    def __len__(self) -> int:
        return len(self.keys)

    def get(self, old: Any, default: Any) -> Any:
        pair = identity(old)
        rank = int(places_in(self.keys, np.array(pair[:1]))[0]) if pair else -1
        return default if rank < 0 else self._new_id(old, rank)

    def apply(self, rewrite: Rewrite) -> None:
        def ranks_of_owners(block: Block, rows: np.ndarray) -> np.ndarray:
            return self._ranks(block, np.searchsorted(block.records["annotation_end"], rows, side="right"))

        if self:
            _replace_ids(rewrite, self.table, "id", self._ranks, self._new_id)
        if self and self.table == "images":
            _replace_ids(rewrite, "annotations", self.store.owner_field, ranks_of_owners, self._new_id)

    def pairs(self) -> Iterator[list[list[Any]]]:
        """Each [old, new] once, a block at a time."""
        done = np.zeros(len(self), bool)
        for block in self.store.scan() if self else ():
            ranks, rows = np.unique(self._ranks(block, slice(None)), return_index=True)
            fresh = (ranks >= 0) & ~done[ranks]
            ranks, rows = ranks[fresh], rows[fresh]
            done[ranks] = True
            olds = block.image_ids(rows) if self.table == "images" else block.values("id", rows)
            yield [[old, self._new_id(old, rank)] for old, rank in zip(olds, ranks.tolist())]

    def _ranks(self, block: Block, rows: Any) -> np.ndarray:
        """For each row, its id's place among those that change, or -1."""
        keys, present = block.id_keys(self.table, rows)
        return np.where(present, places_in(self.keys, keys), -1)

    def _new_id(self, old: Any, rank: int) -> Any:
        # A string stays one: ids of mixed types cannot be sorted.
        return f"{old}-{self.tag}" if isinstance(old, str) else self.first + rank


def _replace_ids(rewrite: Rewrite, table: str, field: str, ranks: Callable[..., np.ndarray], new_id: NewId) -> None:
    """`ranks` takes a block and some rows. It gives each its place among the ids that change, or -1."""

    def change(block: Block, rows: np.ndarray, records: list[Record]) -> None:
        for record, rank in zip(records, ranks(block, rows).tolist()):
            if rank >= 0:
                record[field] = new_id(record.get(field), rank)

    marks = rewrite.store.marks(lambda block: ranks(block, np.arange(block.table(table).count)) >= 0)
    rewrite.change(table, change, marks)


def renumberings(inputs: Sequence[Rewrite], table: str) -> list[Renumbering]:
    """New numbers start above every input's ids, so an id changes only if it collides."""

    def keys_of(each: Rewrite) -> np.ndarray:
        pieces = [_NO_KEYS]
        # A results file's image ids refer to another file, and must go on doing so.
        for block in each.store.scan() if table in each.store.tables else ():
            keys, present = block.id_keys(table)
            # An orphan's image_id counts as taken, or it would come to mean another input's image.
            pieces.append(keys[present if table == "images" else present & block_slice(block, table, each.keep[table])])
        return np.concatenate(pieces)

    first, result = max(greatest_id(each.store, table) for each in inputs) + 1, []
    contents = xxhash.xxh32("".join(each.store.contents.source_checksum for each in inputs).encode())
    for number, (each, keys) in enumerate(zip(inputs, collisions(list(map(keys_of, inputs))))):
        tag = contents.copy()
        tag.update(str(number).encode())
        result.append(Renumbering(each.store, table, keys, first, tag.hexdigest()))
        first += len(keys)
    return result


def renumber_repeats(rewrite: Rewrite) -> int:
    """Give new ids to the kept annotations that share one, and return how many.

    The last in the file keeps the id, since that is the one that pycocotools finds under it.
    """
    store = rewrite.store
    repeated = np.unique(np.concatenate(list(repeated_annotation_keys(store))))

    def places(block: Block) -> np.ndarray:
        """Each annotation's place in `repeated`; -1 if it is not there, or not kept."""
        keys, present = block.id_keys("annotations")
        is_kept = block_slice(block, "annotations", rewrite.keep["annotations"])
        return np.where(present & is_kept, places_in(repeated, keys), -1)

    last = np.zeros(len(repeated) + 1, np.int64)  # positions in the file; the spare one is for the place -1
    for block in store.scan():
        np.maximum.at(last, places(block), block.annotations["position"])
    last[-1] = 0
    marks = store.marks(lambda block: block.annotations["position"] < last[places(block)])
    first, tag = greatest_id(store, "annotations") + 1, store.contents.source_checksum[:8]
    return give_ids(rewrite, marks, lambda old, rank: f"{old}-{tag}-{rank}" if isinstance(old, str) else first + rank)


def give_ids(rewrite: Rewrite, marks: np.ndarray, new_id: NewId) -> int:
    """Returns how many annotations are marked. They are ranked in the file's order."""
    positions = rewrite.store.marks(lambda b: b.annotations["position"][block_slice(b, "annotations", marks)])
    positions.sort()
    _replace_ids(
        rewrite, "annotations", "id", lambda b, rows: places_in(positions, b.annotations["position"][rows]), new_id
    )
    return len(positions)


def collisions(inputs: list[np.ndarray]) -> Iterator[np.ndarray]:
    """For each input's keys, those that an earlier input has, sorted. It empties `inputs`, to free them early."""
    # Only keys that several inputs have are looked up, so the work does not grow with the square of the inputs.
    for number, keys in enumerate(inputs):
        keys.sort()
        inputs[number] = _distinct(keys)
    shared = np.concatenate(inputs)
    shared.sort(kind="stable")  # which merges the sorted runs
    shared = repeats_in(shared)
    taken = np.zeros(len(shared), bool)
    inputs.reverse()
    while inputs:
        keys, found = inputs.pop(), [_NO_KEYS]
        for low in range(0, len(keys), _KEYS_AT_ONCE):
            places = places_in(shared, keys[low : low + _KEYS_AT_ONCE])
            places = places[places >= 0]
            found.append(shared[places[taken[places]]])
            taken[places] = True
        yield np.concatenate(found)


def places_in(ascending: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The index of each key, or -1."""
    if not len(ascending):
        return np.full(len(keys), -1)
    places = np.minimum(np.searchsorted(ascending, keys), len(ascending) - 1)
    return np.where(ascending[places] == keys, places, -1)


def repeats_in(ascending: np.ndarray) -> np.ndarray:
    """Each key that is there more than once."""
    return _distinct(ascending[1:][ascending[1:] == ascending[:-1]])


def _distinct(ascending: np.ndarray) -> np.ndarray:
    """As np.unique, whose hash table in numpy 2 takes several times the memory."""
    differs = ascending[1:] != ascending[:-1]
    return ascending if differs.all() else ascending[np.append(True, differs)]


def greatest_id(store: Store, table: str) -> int:
    greatest = 0
    for block in store.scan():
        keys, present = block.id_keys(table)
        is_number = block.has_integer_id(table) | (keys < _LEAST_HASH)
        greatest = max(greatest, int(keys[present & is_number].max(initial=0)))
    return greatest
