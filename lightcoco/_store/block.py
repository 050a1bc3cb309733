"""Reading one block: a record batch of records, and the batch that indexes their annotations."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import Any

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._store import flags
from lightcoco._store.batch import Columns
from lightcoco._store.ids import identity
from lightcoco._store.manifest import Contents
from lightcoco._store.payloads import PackedPayload, Record, TextPayload

__all__ = ["Block", "Record"]

# For each column, the flags that say that it does not hold the file's value. For `area`, NaN says so.
_NULL = {
    "id": flags.ID_NOT_INT,
    "image_id": flags.IMAGE_ID_NOT_INT,
    "category_id": flags.NO_CATEGORY | flags.HASHED_CATEGORY,
    "iscrowd": flags.ODD_CROWD,
}
_UNFINDABLE = flags.SUPERSEDED | flags.NO_ID
_ALL: Any = slice(None)


class Block:
    """Rows here count from the block's start; `records.start` and `annotations.start` place them in the store."""

    def __init__(self, records: Columns, annotations: Columns, contents: Contents) -> None:
        self.records, self.annotations, self._owner_field = records, annotations, contents.owner_field
        kind = PackedPayload if contents.compression == "packed" else TextPayload
        payload = self._payload = kind(records, annotations, contents)
        # Each takes a record's row. They are bound here, since a method that forwards would slow every read.
        self.read = payload.read  # the image, its annotations, and whether any `segmentation` is not usable polygons
        self.annotations_of = payload.annotations_of
        self.some_of = payload.some_of  # those of its annotations that have the given rows

    # Look-ups read single values, which a memoryview gives several times faster than an array.
    @cached_property
    def _annotation_ends(self) -> memoryview:
        return self.records["annotation_end"].data

    @cached_property
    def _keys_and_flags(self) -> tuple[memoryview, memoryview]:
        return self.records["key"].data, self.records["flags"].data

    def image(self, row: int) -> Record:
        return self._payload.image(row)

    def images_at(self, rows: np.ndarray) -> list[Record]:
        return self._payload.images(rows, False)

    def image_texts(self, rows: np.ndarray) -> list[bytes]:
        return self._payload.images(rows, True)

    def annotation(self, row: int) -> Record:
        return self.some_of(self.owner(row), [row])[0]

    def annotations_at(self, rows: np.ndarray) -> list[Record]:
        return self._payload.annotations(rows, False)

    def annotation_texts(self, rows: np.ndarray) -> list[bytes]:
        return self._payload.annotations(rows, True)

    def find(self, pair: tuple[int, int]) -> int | None:
        """The row that holds an image id's annotations. `pair` is what `ids.identity` gives for the id."""
        (keys, bits), key = self._keys_and_flags, pair[0]
        row = bisect_left(keys, key)
        while row < len(keys) and keys[row] == key:
            own = bits[row]
            if not own & _UNFINDABLE and (
                identity(self.image_id(row)) == pair if own & flags.HASHED_ID else not pair[1]
            ):
                return row
            row += 1
        return None

    def span(self, row: int) -> slice:
        """Where a record's annotations lie in the annotation columns."""
        ends = self._annotation_ends
        return slice(ends[row - 1] if row else 0, ends[row])

    def owner(self, row: int) -> int:
        """The record row of an annotation."""
        return bisect_right(self._annotation_ends, row)

    def owners(self) -> np.ndarray:
        """The record row of each annotation."""
        return np.repeat(np.arange(self.records.count), np.diff(self.records["annotation_end"], prepend=0))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each record's total of one integer or boolean per annotation."""
        totals = np.concatenate([[0], np.cumsum(values, dtype=np.int64)])
        return np.diff(totals[self.records["annotation_end"]], prepend=0)

    def table(self, name: str) -> Columns:
        return self.annotations if name == "annotations" else self.records

    def is_image(self) -> np.ndarray:
        """Which records have an image. The others only hold orphans: annotations whose image is missing."""
        return self.records["flags"] & flags.NO_IMAGE == 0

    def has_image(self, row: int) -> bool:
        return not self._keys_and_flags[1][row] & flags.NO_IMAGE

    def is_live(self) -> np.ndarray:
        """Which records training sees: the last image with each id."""
        return self.records["flags"] & (flags.NO_IMAGE | flags.SUPERSEDED) == 0

    def holder(self, row: int) -> int:
        """The row with this image's annotations: of images that share an id, the last holds them for all."""
        bits = self.records["flags"].data
        while bits[row] & flags.SUPERSEDED:
            row += 1
        return row

    def holders(self) -> np.ndarray:
        is_last = self.records["flags"] & flags.SUPERSEDED == 0
        return np.flatnonzero(is_last)[np.cumsum(is_last) - is_last]

    def id_keys(self, table: str, rows: Any = _ALL) -> tuple[np.ndarray, np.ndarray]:
        """The key of each row's id (see ids.py), and whether it has an id. Orphans have that of their image_id."""
        columns = self.table(table)
        present = columns["flags"][rows] & flags.NO_ID == 0
        if table == "images":
            return columns["key"][rows], present
        ids = columns["id"][rows].astype(np.int64)
        return np.where(self.has_integer_id(table, rows), ids, columns["id_key"][rows]), present

    def has_integer_id(self, table: str, rows: Any = _ALL) -> np.ndarray:
        """Where the id is written as an integer, so that its key is the id itself."""
        return self.table(table)["flags"][rows] & flags.ID_NOT_INT == 0

    def category_keys(self) -> np.ndarray:
        keys = self.annotations["category_id"].astype(np.int64)
        (hashed,) = np.nonzero(self.annotations["flags"] & flags.HASHED_CATEGORY)
        keys[hashed] = [(identity(value) or (0, 0))[0] for value in self.values("category_id", hashed)]
        return keys

    def image_id(self, row: int) -> Any:
        """A record's id as the file spells it; None if it has none."""
        bits = self.records["flags"].data[row]
        if not bits & flags.ID_NOT_INT:
            return self.records["key"].data[row]
        if bits & flags.NO_IMAGE:
            return self.annotation(self.span(row).start).get(self._owner_field)
        return self.image(row).get("id")

    def image_ids(self, rows: np.ndarray) -> list[Any]:
        ids = self.records["key"][rows].tolist()
        for place in np.flatnonzero(~self.has_integer_id("images", rows)).tolist():
            ids[place] = self.image_id(int(rows[place]))
        return ids

    def values(self, field: str, rows: np.ndarray) -> list[Any]:
        """An indexed field of annotations: from its column where that is exact. Raises KeyError where it is absent."""
        column = self.annotations[field][rows]
        values = column.tolist()
        (nulls,) = np.nonzero(np.isnan(column) if field == "area" else self.annotations["flags"][rows] & _NULL[field])
        for place, annotation in zip(nulls.tolist(), self.annotations_at(rows[nulls]) if len(nulls) else ()):
            values[place] = annotation[field]
        return values

    def release(self) -> None:
        """Stop counting the pages that were read against this process, so that a scan holds one block at a time."""
        self.records.file.release()
        self.annotations.file.release()
