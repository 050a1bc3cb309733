"""Reading one block: a record batch of records, and the batch that indexes their annotations."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Dict

import numpy as np
import orjson
import pyarrow as pa

from lightcoco._base import files
from lightcoco._base.lazy import cached_property
from lightcoco._store import compression
from lightcoco._store.columns import text_views, to_numpy
from lightcoco._store.flags import EXACT
from lightcoco._store.manifest import File, damaged

Record = Dict[str, Any]

# What stands under a null, and so in place of a column that is null throughout.
_FILL: dict[str, Any] = {"area": np.float32("nan"), "bbox": np.full(4, np.nan, np.float32)}
_DAMAGE = (ValueError, LookupError, TypeError, OSError, pa.ArrowException, compression.Error)


def parse(text: Any, flags: int) -> Any:
    return json.loads(bytes(text)) if flags & EXACT else orjson.loads(text)


class MappedFile:
    """A file of a store. It is mapped at once, so that it outlives its generation's removal."""

    def __init__(self, folder: Path, file: File) -> None:
        self.path = folder / file.name
        try:
            self.mapping = files.map_file(self.path)
        except OSError as error:
            raise damaged(self.path, "the file is missing" if isinstance(error, FileNotFoundError) else error) from None
        if self.mapping.size != file.size:
            raise damaged(self.path, f"the file has {self.mapping.size:,} bytes in place of {file.size:,}")

    def batch(self, index: int, rows: int) -> pa.RecordBatch:
        try:
            batch = pa.ipc.open_file(self.mapping).get_batch(index)
            batch.validate()
        except _DAMAGE as error:
            raise damaged(self.path, error) from None
        if batch.num_rows != rows:
            raise damaged(self.path, f"batch {index} has {batch.num_rows:,} rows in place of {rows:,}")
        return batch


class Columns(Dict[str, np.ndarray]):
    """The columns of one batch by name, as numpy views made on first use. Null integers read -1, floats NaN."""

    def __init__(self, file: MappedFile, index: int, start: int, count: int) -> None:
        self.file, self.index, self.start, self.count = file, index, start, count

    def arrow(self) -> pa.RecordBatch:
        return self.file.batch(self.index, self.count)

    def __missing__(self, name: str) -> np.ndarray:
        column = self.arrow().column(name)
        if pa.types.is_null(column.type):
            fill = _FILL.get(name, np.int8(-1))
            values = np.broadcast_to(fill, (self.count, *fill.shape))
        else:
            values = to_numpy(column)
        self[name] = values
        return values


class Block:
    """Rows here count from the block's start; `records.start` and `annotations.start` place them in the store."""

    def __init__(self, records: Columns, annotations: Columns, compressed: bool) -> None:
        self.records, self.annotations, self._compressed = records, annotations, compressed

    @cached_property
    def _views(self) -> tuple[memoryview, ...]:
        batch = self.records.arrow()
        flags = [memoryview(to_numpy(batch.column(name)).data) for name in ("flags", "annotation_flags")]
        return (*text_views(batch.column("image")), *text_views(batch.column("annotations")), *flags)

    @cached_property
    def _annotation_ends(self) -> memoryview:
        return self.records["annotation_end"].data

    def read(self, row: int) -> tuple[Record, list[Record], int]:
        """An image, its annotations and the union of their flags. The hot path of training."""
        image_offsets, images, offsets, texts, flags, annotation_flags = self._views
        image: Any = images[image_offsets[row] : image_offsets[row + 1]]
        text: Any = texts[offsets[row] : offsets[row + 1]]
        union = annotation_flags[row]
        try:
            if self._compressed:
                text = compression.contexts.decompress(text)
            if (flags[row] | union) & EXACT:
                return parse(image, EXACT), parse(text, EXACT), union
            return orjson.loads(image), orjson.loads(text), union
        except _DAMAGE as error:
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

    def release(self) -> None:
        """Keep a scan's resident size at one block."""
        files.release(self.records.file.mapping)
        files.release(self.annotations.file.mapping)

    def _guarded(self, row: int, read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except _DAMAGE as error:
            raise self._damaged(row, error) from None

    def _damaged(self, row: int, error: Exception) -> Exception:
        return damaged(self.records.file.path, f"row {row} of batch {self.records.index} is unreadable ({error})")
