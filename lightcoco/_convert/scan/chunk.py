"""Reading a span of an array as whole, valid records.

A span starts at a proved boundary and ends at a guessed comma. If it parses as a list, the guess was right. If not,
a scan finds the true boundary or the array's end.
"""

from __future__ import annotations

import json
import os
from collections import Counter
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, BinaryIO, Dict, List, NamedTuple, Tuple, Union

import msgspec
import numpy as np
import orjson

from lightcoco._convert import limits
from lightcoco._convert.limits import Fault
from lightcoco._convert.scan import exact, structure

ABSENT: Any = type("Absent", (), {"__bool__": lambda self: False})()


class _Head(msgspec.Struct, array_like=True, gc=False):
    """The first two items of a list. The parser skips the rest."""

    first: Any = ABSENT
    second: Any = ABSENT


# The fields that the index is derived from. Long lists of floats stay text: only their lengths matter.
_FIELD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("id", "image_id", "category_id", "iscrowd", "ignore", "area", "keypoints"), Any),
    **dict.fromkeys(("language", "file_name", "width", "height", "coco_url"), Any),
    "bbox": Tuple[float, float, float, float],
    "rec": _Head,
    "segmentation": Union[List[msgspec.Raw], Dict[str, Any], None],
}
_KINDS = {list: "a list", str: "a string", bool: "a boolean", type(None): "null"}


class Span(NamedTuple):
    start: int  # just after the array's [ or a comma between its elements
    cut: int | None  # the guessed comma
    size: int  # how much to read without a guess
    first: bool


class Chunk:
    """Records as `text[start:end]`, each followed by at least one byte, and their fields by column."""

    def __init__(self, text: bytearray, offset: int, closed: bool) -> None:
        self.text, self.closed = text, closed
        self.offset = offset  # in the file, of text[0]
        self.starts = self.ends = np.empty(0, np.int64)
        self.exact: list[int] = []
        self.values: list[Any] = []
        self.uniform_keys: tuple[str, ...] | None = None  # set when values are structs, not dicts

    @property
    def end(self) -> int:
        """The offset after the comma or bracket that ends the chunk."""
        return self.offset + len(self.text)

    def record_text(self, index: int) -> bytes:
        return bytes(self.text[self.starts[index] : self.ends[index]])

    def column(self, name: str) -> list[Any] | None:
        """A field of every record, ABSENT where one lacks it; None if all do."""
        if self.uniform_keys is None:
            values = [record.get(name, ABSENT) for record in self.values]
            return values if any(value is not ABSENT for value in values) else None
        if name not in self.uniform_keys:
            return None
        return list(map(attrgetter(f"field{self.uniform_keys.index(name)}"), self.values))

    def even_recs(self) -> dict[int, Any]:
        """By index, at least each `rec` that repeats a single value."""
        recs = enumerate(self.column("rec") or ())
        if self.uniform_keys is None:
            return dict(recs)
        even = (index for index, head in recs if head.first == head.second or head.second is ABSENT)
        return {index: orjson.loads(self.record_text(index))["rec"] for index in even}

    def field_counts(self) -> dict[str, int]:
        if self.uniform_keys is not None:
            return dict.fromkeys(self.uniform_keys, len(self.values))
        return dict(Counter(chain.from_iterable(self.values)).most_common(limits.FIELD_NAMES))

    def require_objects(self) -> None:
        if self.uniform_keys is None:
            for index, value in enumerate(self.values):
                if not isinstance(value, dict):
                    cause = f"this is {_KINDS.get(type(value), 'a number')}, but a COCO record is an object. Remove it"
                    raise Fault(self.offset + int(self.starts[index]), cause, index)


def read_chunk(path: str, span: Span) -> Chunk:
    with open(path, "rb") as file:
        if span.cut is not None:
            chunk = Chunk(_bracketed(file, span.start, span.cut), span.start - 1, closed=False)
            if _parse_uniform(chunk, None):
                return chunk
        size = span.size if span.cut is None else span.cut + 1 - span.start
        stops, closer = scan_elements(file, span.start, size)
        chunk = Chunk(_bracketed(file, span.start, span.start + stops[-1]), span.start - 1, closed=closer != b",")
    stops = [stop + 1 for stop in stops]
    is_empty_array = (
        span.first and chunk.closed and len(stops) == 1 and not chunk.text[1:-1].strip(structure.WHITESPACE)
    )
    if not is_empty_array and not _parse_uniform(chunk, stops):
        _parse_each(chunk, stops)
    if closer == b"}":
        raise Fault(chunk.end - 1, "invalid JSON: a } closes an array. Correct the file there")
    return chunk


def scan_elements(file: BinaryIO, start: int, size: int, first_only: bool = False) -> tuple[list[int], bytes]:
    """Where elements end, counted from `start`, and the byte that ends the last. Reads on until one does."""
    while True:
        text = os.pread(file.fileno(), size, start)
        commas, close, too_deep = structure.layout(text, first_only)
        stops = commas if close is None else [*commas, close]
        if stops:
            return stops, text[stops[-1] : stops[-1] + 1]
        if too_deep is not None:
            fault = exact.unfinished_fault(text[:too_deep], start, False, 0)
            raise Fault(start + too_deep, limits.TOO_DEEP, 0) if fault.cause == limits.TOO_LARGE else fault
        if len(text) < size or size > limits.RECORD_BYTES:
            raise exact.unfinished_fault(text, start, len(text) < size, 0)
        size = min(size * 4, limits.RECORD_BYTES + 1)


def _bracketed(file: BinaryIO, start: int, end: int) -> bytearray:
    text = bytearray(end - start + 2)
    file.seek(start)
    file.readinto(memoryview(text)[1:-1])  # type: ignore[attr-defined]
    text[0], text[-1] = b"[]"
    return text


def _parse_uniform(chunk: Chunk, stops: list[int] | None) -> bool:
    """The fast path, for objects that all have the first one's keys and hold nothing odd."""
    try:
        head = chunk.text[1 : 1 << 16].decode(errors="ignore").lstrip()
        first, _ = json.JSONDecoder().raw_decode(head)
        if not isinstance(first, dict):
            return False
        values = _decoder(tuple(first)).decode(chunk.text)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return False
    bounds = structure.object_bounds(chunk.text, len(values))
    if bounds is None:
        if stops is None:
            commas, _, too_deep = structure.layout(bytes(chunk.text[1:]))
            if too_deep is not None:
                return False
            stops = [*(comma + 1 for comma in commas), len(chunk.text) - 1]
        bounds = _trimmed_bounds(chunk.text, stops)
    chunk.starts, chunk.ends = bounds
    for index in exact.suspects(chunk.text, chunk.starts):
        text = chunk.record_text(index)
        if structure.layout(text).too_deep is not None:
            return False
        if exact.parse_exactly(text, chunk.offset + int(chunk.starts[index]), index)[1]:
            return False
    _check_sizes(chunk)
    chunk.values, chunk.uniform_keys = values, tuple(first)
    return True


@lru_cache(maxsize=16)
def _decoder(keys: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    fields = [(f"field{index}", _FIELD_TYPES.get(key, msgspec.Raw)) for index, key in enumerate(keys)]
    names = {field: key for (field, _), key in zip(fields, keys)}
    record: Any = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(List[record])


def _parse_each(chunk: Chunk, stops: list[int]) -> None:
    chunk.starts, chunk.ends = _trimmed_bounds(chunk.text, stops)
    _check_sizes(chunk)
    suspects = set(exact.suspects(chunk.text, chunk.starts))
    for index, (start, end) in enumerate(zip(chunk.starts.tolist(), chunk.ends.tolist())):
        text = chunk.text[start:end]
        if index not in suspects:
            try:
                chunk.values.append(orjson.loads(text))
                continue
            except orjson.JSONDecodeError:
                pass
        value, is_exact = exact.parse_exactly(bytes(text), chunk.offset + start, index)
        chunk.values.append(value)
        if is_exact:
            chunk.exact.append(index)


def _trimmed_bounds(text: bytearray, stops: list[int]) -> tuple[np.ndarray, np.ndarray]:
    starts, ends, previous = [], [], 0
    for stop in stops:
        piece = text[previous + 1 : stop].lstrip(structure.WHITESPACE)
        starts.append(stop - len(piece))
        ends.append(starts[-1] + len(piece.rstrip(structure.WHITESPACE)))
        previous = stop
    return np.array(starts), np.array(ends)


def _check_sizes(chunk: Chunk) -> None:
    for index in np.flatnonzero(chunk.ends - chunk.starts > limits.RECORD_BYTES)[:1].tolist():
        raise Fault(chunk.offset + int(chunk.starts[index]), limits.TOO_LARGE, index)
