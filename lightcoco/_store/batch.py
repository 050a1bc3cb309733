"""Mapping a store's Arrow files, and reading a record batch's columns."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Dict

import numpy as np
import pyarrow as pa
import xxhash

from lightcoco._base import files
from lightcoco._base.errors import StoreError
from lightcoco._base.lazy import cached_property
from lightcoco._base.memory import is_out_of_memory, memory_advice
from lightcoco._store import compression
from lightcoco._store.cache import Cache
from lightcoco._store.columns import text_views, to_numpy
from lightcoco._store.manifest import File, damaged

# What stands under a null, and so in place of a column that is null throughout.
_FILL: dict[str, Any] = {"area": np.float32("nan"), "bbox": np.full(4, np.nan, np.float32)}
DAMAGE = (ValueError, LookupError, TypeError, OSError, RecursionError, pa.ArrowException, compression.Error)


class MappedFile:
    """A file of a store. It is mapped at once, so that it outlives a removal, and checked on first use."""

    def __init__(self, folder: Path, file: File, cache: Cache | None) -> None:
        """`cache` remembers the checksum's verdict. Without one the file is not checked, as it was just written."""
        self.path, self._checksum, self._cache = folder / file.name, file.checksum, cache
        try:
            self.unchecked = files.Mapped(self.path)
        except OSError as error:
            if is_out_of_memory(error):
                raise StoreError(f"{self.path}: cannot map it: {memory_advice()}") from None
            raise damaged(self.path, "the file is missing" if isinstance(error, FileNotFoundError) else error) from None
        if (size := self.unchecked.pages.size) != file.size:
            raise damaged(self.path, f"the file has {size:,} bytes in place of {file.size:,}")

    @cached_property
    def mapping(self) -> pa.Buffer:
        if self._cache and not self._cache.passes(self.unchecked, self._matches):
            raise damaged(self.path, "it does not match its checksum")
        return self.unchecked.pages

    def _matches(self) -> bool:
        return self.unchecked.hashed(xxhash.xxh3_128(), self.unchecked.pages.size).hexdigest() == self._checksum

    def release(self) -> None:
        files.release(self.unchecked.pages)

    def batch(self, index: int, rows: int) -> pa.RecordBatch:
        try:
            batch = pa.ipc.open_file(self.mapping).get_batch(index)
            batch.validate()
        except DAMAGE as error:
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
        self[name] = values = self._converted(name, lambda column: self._numbers(name, column))
        return values

    def text(self, name: str) -> tuple[memoryview, memoryview]:
        """(offsets, bytes) of a string or binary column."""
        return self._converted(name, text_views)

    def _numbers(self, name: str, column: pa.Array) -> np.ndarray:
        if not pa.types.is_null(column.type):
            return to_numpy(column)
        fill = _FILL.get(name, np.int8(-1))
        return np.broadcast_to(fill, (self.count, *fill.shape))

    def _converted(self, name: str, convert: Callable[[pa.Array], Any]) -> Any:
        try:
            return convert(self.arrow().column(name))
        except DAMAGE as error:
            raise damaged(self.file.path, f"the column {name} is unreadable ({error})") from None
