"""Decoding a block's records, which are packed or JSON text."""

from __future__ import annotations

import json
import threading
import weakref
from array import array
from functools import wraps
from typing import Any, Callable, Dict, NamedTuple, TypeVar, cast

import numpy as np
import orjson
import zstandard

from lightcoco import _kernel
from lightcoco._base.lazy import cached_property
from lightcoco._kernel.layout import KEEP, MAX_PLACED, SKIP
from lightcoco._store import flags
from lightcoco._store.batch import DAMAGE, Columns
from lightcoco._store.manifest import Contents, damaged

Record = Dict[str, Any]
Method = TypeVar("Method", bound=Callable[..., Any])


class Choice(NamedTuple):
    """The keys of annotations that a reader wants. The kernel does not even build the values of the others."""

    only: tuple[str, ...] | None  # in this order
    without: tuple[str, ...]
    by_number: bytes | None  # the same for the kernel; None if a named key is not in the store's key table
    compresses_rle: bool = False  # whether the kernel may: see its `unpack_row`

    @classmethod
    def of(cls, contents: Contents, only: tuple[str, ...] | None = None, without: tuple[str, ...] = ()) -> Choice:
        named = list(dict.fromkeys(without if only is None else only))
        if len(named) > MAX_PLACED or not set(named) <= set(contents.keys):
            return cls(only, without, None)
        by_number = bytearray([KEEP if only is None else SKIP] * 256)
        for place, key in enumerate(named, 1):
            by_number[contents.keys.index(key)] = SKIP if only is None else place
        return cls(only, without, bytes(by_number))

    def apply(self, records: list[Record]) -> list[Record]:
        if self.only is not None:
            return [{key: record[key] for key in self.only if key in record} for record in records]
        for record in records:
            for key in self.without:
                record.pop(key, None)
        return records


_EVERYTHING = Choice(None, (), None)


def _reporting_damage(method: Method) -> Method:
    """It costs 0.3 microseconds, so the methods that read one packed record do without it."""

    @wraps(method)
    def call(payload: _Payload, *arguments: Any) -> Any:
        try:
            return method(payload, *arguments)
        except DAMAGE as error:
            raise payload._damaged(error) from None

    return cast(Method, call)


class _Payload:
    """Rows count from the block's start. Block says what the methods of the two kinds give."""

    def __init__(self, records: Columns, annotations: Columns, contents: Contents) -> None:
        self._records, self._annotations, self._contents = records, annotations, contents

    @cached_property
    def _views(self) -> tuple[memoryview, ...]:
        """Offsets and bytes of the images, then of the annotations; then the annotations' flags, and the images'."""
        bits = [self._records[name].data for name in ("annotation_flags", "flags")]
        return (*self._records.text("image"), *self._records.text("annotations"), *bits)

    def _owners(self, rows: np.ndarray) -> np.ndarray:
        ends = self._records["annotation_end"]
        return ends.searchsorted(rows.astype(ends.dtype), side="right")  # or numpy would widen all of `ends`

    def _damaged(self, error: Exception) -> Exception:
        return damaged(self._records.file.path, f"batch {self._records.index} has an unreadable record ({error})")


class PackedPayload(_Payload):
    def read(self, row: int, choice: Choice | None = None) -> tuple[Record, list[Record], bool]:
        _, _, by_number, compresses_rle = choice or _EVERYTHING
        try:
            image, annotations, union = _kernel.backend.unpack_row(
                self._views, row, self._contents.keys, by_number, compresses_rle
            )
        except DAMAGE as error:
            raise self._damaged(error) from None
        if choice and (by_number is None or union & flags.EXACT):  # the kernel chose no keys of such records
            annotations = choice.apply(annotations)
        return image, annotations, union & flags.NOT_PLAIN_POLYGONS != 0

    def image(self, row: int) -> Record:
        offsets, packed, _, _, _, _ = self._views
        try:
            return _kernel.backend.unpack(packed, offsets[row], offsets[row + 1], self._contents.keys, None)[0]
        except DAMAGE as error:
            raise self._damaged(error) from None

    def annotations_of(self, row: int) -> list[Record]:
        _, _, offsets, packed, _, _ = self._views
        try:
            return _kernel.backend.unpack(packed, offsets[row], offsets[row + 1], self._contents.keys, None)
        except DAMAGE as error:
            raise self._damaged(error) from None

    @_reporting_damage
    def some_of(self, row: int, annotation_rows: list[int]) -> list[Record]:
        _, _, offsets, packed, _, _ = self._views
        base, within = offsets[row], self._annotations["packed_start"].data
        starts = array("q", [base + within[each] for each in annotation_rows])
        return _kernel.backend.unpack_each(packed, starts, self._contents.keys, False)

    @_reporting_damage
    def images(self, rows: np.ndarray, as_json: bool) -> list[Any]:
        offsets, packed = self._views[:2]
        return _kernel.backend.unpack_each(packed, np.asarray(offsets)[rows], self._contents.keys, as_json)

    @_reporting_damage
    def annotations(self, rows: np.ndarray, as_json: bool) -> list[Any]:
        offsets, packed = self._views[2:4]
        starts = np.asarray(offsets)[self._owners(rows)] + self._annotations["packed_start"][rows]
        return _kernel.backend.unpack_each(packed, starts, self._contents.keys, as_json)


class TextPayload(_Payload):
    def read(self, row: int, choice: Choice | None = None) -> tuple[Record, list[Record], bool]:
        annotations, is_unusual = self.annotations_of(row), self._views[4][row] & flags.NOT_PLAIN_POLYGONS != 0
        return self.image(row), choice.apply(annotations) if choice else annotations, is_unusual

    @_reporting_damage
    def image(self, row: int) -> Record:
        return _parse(self._image_text(row), self._views[5][row])

    @_reporting_damage
    def annotations_of(self, row: int) -> list[Record]:
        return _parse(self._array_text(row), self._views[4][row])

    def some_of(self, row: int, annotation_rows: list[int]) -> list[Record]:
        return self.annotations(np.array(annotation_rows, np.int64), False)

    @_reporting_damage
    def images(self, rows: np.ndarray, as_json: bool) -> list[Any]:
        return [bytes(self._image_text(row)) if as_json else self.image(row) for row in rows.tolist()]

    @_reporting_damage
    def annotations(self, rows: np.ndarray, as_json: bool) -> list[Any]:
        columns = [self._annotations[name][rows].tolist() for name in ("json_start", "json_length", "flags")]
        results = []
        for owner, start, length, bits in zip(self._owners(rows).tolist(), *columns):
            text = bytes(self._array_text(owner)[start : start + length])
            results.append(text if as_json else _parse(text, bits))
        return results

    def _image_text(self, row: int) -> bytes | memoryview:
        offsets, texts, _, _, _, _ = self._views
        text = texts[offsets[row] : offsets[row + 1]]
        return _zstd.text_of(text, self, -1 - row) if self._contents.compresses_images else text

    def _array_text(self, row: int) -> bytes | memoryview:
        _, _, offsets, texts, _, _ = self._views
        text = texts[offsets[row] : offsets[row + 1]]
        return _zstd.text_of(text, self, row) if self._contents.compression == "zstd" else text


class _Decompressor(threading.local):
    """It keeps the latest text, or reading an image's annotations one by one would unpack all of them for each."""

    def __init__(self) -> None:
        self._decompress = zstandard.ZstdDecompressor().decompress
        self._place: Any = None

    def text_of(self, frame: memoryview, owner: object, number: int) -> bytes:
        if self._place != (place := (weakref.ref(owner), number)):
            self._text, self._place = self._decompress(frame), place
        return self._text


_zstd = _Decompressor()


def _parse(text: Any, bits: int) -> Any:
    return json.loads(bytes(text)) if bits & flags.EXACT else orjson.loads(text)
