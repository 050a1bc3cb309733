"""Reading one block: a record batch of records, and the batch that indexes their annotations."""

from __future__ import annotations

import json
from typing import Any, Callable, Dict

import numpy as np
import orjson

from lightcoco._base import files
from lightcoco._base.lazy import cached_property
from lightcoco._store import compression, flags
from lightcoco._store.batch import DAMAGE, Columns
from lightcoco._store.columns import text_views, to_numpy
from lightcoco._store.ids import identity
from lightcoco._store.manifest import damaged

Record = Dict[str, Any]

# The flags under which an annotation's column does not equal the file's value. A null area is NaN and has no flag.
_NULL = {
    "id": flags.ID_NOT_INT,
    "image_id": flags.IMAGE_ID_NOT_INT,
    "category_id": flags.NO_CATEGORY | flags.HASHED_CATEGORY,
    "iscrowd": flags.ODD_CROWD,
}
_ALL: Any = slice(None)


def parse(text: Any, bits: int) -> Any:
    return json.loads(bytes(text)) if bits & flags.EXACT else orjson.loads(text)


class Block:
    """Rows here count from the block's start; `records.start` and `annotations.start` place them in the store."""

    def __init__(self, records: Columns, annotations: Columns, compressed: bool) -> None:
        self.records, self.annotations, self._compressed = records, annotations, compressed

    @cached_property
    def _views(self) -> tuple[memoryview, ...]:
        batch = self.records.arrow()
        bits = [memoryview(to_numpy(batch.column(name)).data) for name in ("flags", "annotation_flags")]
        return (*text_views(batch.column("image")), *text_views(batch.column("annotations")), *bits)

    @cached_property
    def _annotation_ends(self) -> memoryview:
        return self.records["annotation_end"].data

    def read(self, row: int) -> tuple[Record, list[Record], bool]:
        """An image, its annotations, and whether any has other than usable polygons. The hot path of training."""
        image_offsets, images, offsets, texts, bits, annotation_flags = self._views
        image: Any = images[image_offsets[row] : image_offsets[row + 1]]
        text: Any = texts[offsets[row] : offsets[row + 1]]
        union = annotation_flags[row]
        try:
            if self._compressed:
                text = compression.contexts.decompress(text)
            return parse(image, bits[row]), parse(text, union), union & flags.NOT_PLAIN_POLYGONS != 0
        except DAMAGE as error:
            raise self._damaged(row, error) from None

    def image_text(self, row: int) -> memoryview:
        offsets, images = self._views[:2]
        return images[offsets[row] : offsets[row + 1]]

    def image_texts(self, rows: np.ndarray) -> list[bytes]:
        return [self.image_text(row).tobytes() for row in rows.tolist()]

    def annotations_text(self, row: int) -> bytes | memoryview:
        """The JSON array of a record's annotations."""
        offsets, texts = self._views[2:4]
        text = texts[offsets[row] : offsets[row + 1]]
        return self._guarded(row, compression.contexts.decompress, text) if self._compressed else text

    def image(self, row: int) -> Record:
        return self._guarded(row, parse, self.image_text(row), self._views[4][row])

    def annotations_of(self, row: int) -> list[Record]:
        return self._guarded(row, parse, self.annotations_text(row), self._views[5][row])

    def span(self, row: int) -> slice:
        """Where a record's annotations lie in the annotation columns."""
        ends = self._annotation_ends
        return slice(ends[row - 1] if row else 0, ends[row])

    def owners(self) -> np.ndarray:
        """The record row of each annotation."""
        return np.repeat(np.arange(self.records.count), np.diff(self.records["annotation_end"], prepend=0))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each record's total of one integer or boolean per annotation."""
        totals = np.concatenate([[0], np.cumsum(values, dtype=np.int64)])
        return np.diff(totals[self.records["annotation_end"]], prepend=0)

    def annotation_texts(self, rows: np.ndarray) -> list[bytes]:
        """The JSON of the given annotations. Ascending rows unpack each record once."""
        owners = np.searchsorted(self.records["annotation_end"], rows, side="right").tolist()
        starts, lengths = (self.annotations[name][rows].tolist() for name in ("json_start", "json_length"))
        texts: list[bytes] = []
        unpacked, text = -1, memoryview(b"")
        for owner, start, length in zip(owners, starts, lengths):
            if owner != unpacked:
                unpacked, text = owner, memoryview(self.annotations_text(owner))
            texts.append(text[start : start + length].tobytes())
        return texts

    def annotation(self, row: int) -> Record:
        (text,) = self.annotation_texts(np.array([row]))
        return self._guarded(row, parse, text, self.annotations["flags"][row])

    def images_at(self, rows: np.ndarray) -> list[Record]:
        return list(map(self.image, rows.tolist()))

    def annotations_at(self, rows: np.ndarray) -> list[Record]:
        texts, bits = self.annotation_texts(rows), self.annotations["flags"][rows].tolist()
        return self._guarded(0, lambda: list(map(parse, texts, bits)))

    def table(self, name: str) -> Columns:
        return self.annotations if name == "annotations" else self.records

    def is_image(self) -> np.ndarray:
        """Which records have an image. The others only hold orphans: annotations whose image is missing."""
        return self.records["flags"] & flags.NO_IMAGE == 0

    def has_image(self, row: int) -> bool:
        return not self.records["flags"].data[row] & flags.NO_IMAGE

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
        bits: Any = self.table(table)["flags"]
        return (bits.data if type(rows) is int else bits)[rows] & flags.ID_NOT_INT == 0  # a memoryview is faster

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
            return self.annotation(self.span(row).start).get("image_id")
        return self.image(row).get("id")

    def image_ids(self, rows: np.ndarray) -> list[Any]:
        ids = self.records["key"][rows].tolist()
        for place in np.flatnonzero(~self.has_integer_id("images", rows)).tolist():
            ids[place] = self.image_id(int(rows[place]))
        return ids

    def annotation_ids(self, row: int) -> list[Any]:
        """The ids of a record's annotations."""
        if self.records["annotation_flags"].data[row] & flags.ID_NOT_INT:
            return [annotation["id"] for annotation in self.annotations_of(row)]
        return self.annotations["id"][self.span(row)].tolist()

    def values(self, field: str, rows: np.ndarray) -> list[Any]:
        """An indexed field of annotations: from its column where that is exact. Raises KeyError where it is absent."""
        column = self.annotations[field][rows]
        values = column.tolist()
        (nulls,) = np.nonzero(np.isnan(column) if field == "area" else self.annotations["flags"][rows] & _NULL[field])
        for place, annotation in zip(nulls.tolist(), self.annotations_at(rows[nulls]) if len(nulls) else ()):
            values[place] = annotation[field]
        return values

    def release(self) -> None:
        """Keep a scan's resident size at one block."""
        files.release(self.records.file.mapping)
        files.release(self.annotations.file.mapping)

    def _guarded(self, row: int, read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except DAMAGE as error:
            raise self._damaged(row, error) from None

    def _damaged(self, row: int, error: Exception) -> Exception:
        return damaged(self.records.file.path, f"row {row} of batch {self.records.index} is unreadable ({error})")
