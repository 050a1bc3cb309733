"""Mapping a store's Arrow files, and reading a record batch's columns."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict, Iterator

import numpy as np
import pyarrow as pa
import xxhash
from zstandard import ZstdError

from lightcoco._base import files
from lightcoco._base.errors import StoreError
from lightcoco._base.lazy import cached_property
from lightcoco._base.memory import is_out_of_memory, memory_advice
from lightcoco._store.cache import Cache
from lightcoco._store.manifest import File, damaged

# What stands under a null, and so in place of a column that is null throughout.
_FILL: dict[str, Any] = {"area": np.float32("nan"), "bbox": np.full(4, np.nan, np.float32)}
_NUMBERS = ("int8", "int16", "int32", "int64", "uint8", "float32", "float64")
_DTYPES = {pa.from_numpy_dtype(dtype): dtype for dtype in map(np.dtype, _NUMBERS)}
DAMAGE = (ValueError, LookupError, TypeError, OSError, OverflowError, RecursionError, pa.ArrowException, ZstdError)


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


class Columns(Dict[str, np.ndarray]):
    """The columns of one batch by name, as numpy views made on first use. Null integers read -1, floats NaN."""

    def __init__(self, file: MappedFile, index: int, start: int, count: int) -> None:
        self.file, self.index, self.start, self.count = file, index, start, count

    def arrow(self) -> pa.RecordBatch:
        batch = pa.ipc.open_file(self.file.mapping).get_batch(self.index)
        batch.validate()
        if batch.num_rows != self.count:
            raise ValueError(f"it has {batch.num_rows:,} rows in place of {self.count:,}")
        return batch

    def __missing__(self, name: str) -> np.ndarray:
        with self._column(name) as column:
            if pa.types.is_null(column.type):
                fill = _FILL.get(name, np.int8(-1))
                return self.setdefault(name, np.broadcast_to(fill, (self.count, *fill.shape)))
            return self.setdefault(name, _to_numpy(column))

    def text(self, name: str) -> tuple[memoryview, memoryview]:
        """(offsets, bytes) of a large string or binary column. A memoryview gives single values faster than numpy."""
        with self._column(name) as column:
            _, offsets, text = column.buffers()
            return memoryview(offsets).cast("B")[: 8 * (self.count + 1)].cast("q"), memoryview(text)

    @contextmanager
    def _column(self, name: str) -> Iterator[pa.Array]:
        try:
            yield self.arrow().column(name)
        except DAMAGE as error:
            raise damaged(self.file.path, f"the column {name} of batch {self.index} is unreadable ({error})") from None


def _to_numpy(column: pa.Array) -> np.ndarray:
    """A read-only view. pyarrow's own conversion imports pandas where that is installed, at 24 MB for each worker."""
    if pa.types.is_fixed_size_list(column.type):
        return _to_numpy(column.values).reshape(-1, column.type.list_size)
    return np.frombuffer(column.buffers()[1], _DTYPES[column.type], len(column))
