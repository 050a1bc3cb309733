"""Parsing the records whose rows the kernel has left to Python, a batch at a time.

Without a compiled kernel those are all records. So a batch goes to the quickest parser that is sure to read it as
`json` does: msgspec, which leaves long lists of numbers as text; or else orjson; or else `json`, record by record.
"""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import attrgetter, countOf
from typing import Any, Callable, Iterator, List

import msgspec
import numpy as np
import orjson

from lightcoco import _kernel
from lightcoco._convert.limits import NotARecord
from lightcoco._convert.scan.chunk import Chunk
from lightcoco._kernel.layout import INDEXED_KEYS, KEEP, SKIP, Pending
from lightcoco._store.block import Record
from lightcoco._store.ids import INT64

ABSENT: Any = type("Absent", (), {"__bool__": lambda self: False})()

_BATCH_BYTES = 1 << 19
_MOST_STRUCT_KEYS = 64
_PARSED_KEYS = frozenset(INDEXED_KEYS) - {"segmentation", "bezier_pts", "rec"}
_ID_KEYS = ("id", "image_id", "video_id", "category_id")
_KINDS = {list: "a list", str: "a string", bool: "a boolean", type(None): "null"}
_MAYBE_ODD = re.compile(rb"NaN|Infinity|[0-9][eE]|[0-9]{19}|\\u[dD]")
_SURROGATE, _ESCAPED_SURROGATE = re.compile("[\ud800-\udfff]"), re.compile(rb"\\u[dD]")
_STARTS_UNEVENLY = re.compile(rb"\[\s*([0-9]+),\s*(?!\1[,\]])[0-9]+[,\]]")
_LEADING_DIGITS, _LARGE_EXPONENT = re.compile(rb"[0-9]{1,20}"), re.compile(rb"[0-9][eE]\+?[0-9]{3}")


class Batch:
    """Some of a chunk's records, as dicts."""

    def __init__(self, indices: np.ndarray, records: list[Any], is_odd: Any = False) -> None:
        self.indices, self._records = indices, records
        self.is_odd = is_odd  # for each record, whether only the standard library's parser reads it right
        self.key_counts = self._count_keys()

    def _count_keys(self) -> dict[str, int]:
        return Counter(chain.from_iterable(self._records))

    def column(self, key: str) -> list[Any]:
        """Each record's value, or ABSENT."""
        return [record.get(key, ABSENT) for record in self._records]

    def each(self, key: str, function: Callable[[Any], Any]) -> np.ndarray:
        """What `function` gives for each value of a column. If no record has the key, that is a single result."""
        return np.array(list(map(function, self.column(key))) if key in self.key_counts else function(ABSENT))

    def maybe_even(self, key: str) -> dict[int, Any]:
        """By their place in the batch, the values of a column, or at least all that repeat a single item."""
        return dict(enumerate(self.column(key))) if key in self.key_counts else {}


class _StructBatch(Batch):
    """Records that hold nothing odd and no large number. Raises msgspec's error if one has a key outside `keys`.

    Only the _PARSED_KEYS have a `column`. For any other key, `each` assumes that lists which differ only in their
    numbers give the same result, and parses just one of them.
    """

    def __init__(self, indices: np.ndarray, text: bytes, keys: tuple[str, ...]) -> None:
        structs = _struct_decoder(keys).decode(text)
        self._columns = {key: list(map(attrgetter(f"field{at}"), structs)) for at, key in enumerate(keys)}
        super().__init__(indices, structs)

    def _count_keys(self) -> dict[str, int]:
        counts = {key: len(values) - countOf(values, ABSENT) for key, values in self._columns.items()}
        return {key: count for key, count in counts.items() if count}

    def column(self, key: str) -> list[Any]:
        return self._columns.get(key) or [ABSENT] * len(self.indices)

    def each(self, key: str, function: Callable[[Any], Any]) -> np.ndarray:
        if key in _PARSED_KEYS or key not in self.key_counts:
            return super().each(key, function)

        def result(text: Any) -> Any:
            return function(orjson.loads(bytes(text)) if text else ABSENT)

        texts = [text or b"" for text in self._columns[key]]
        shapes = b"\0".join(texts).translate(None, b"0123456789.- \t\r\n").split(b"\0")  # such as [[,,,,,]]
        by_shape = {
            shape: result(text)
            for shape, text in dict(zip(shapes, texts)).items()
            if shape and not shape.strip(b"[,]") and b"[]" not in shape  # which may be empty, or hold a number
        }
        return np.array([by_shape[shape] if shape in by_shape else result(text) for shape, text in zip(shapes, texts)])

    def maybe_even(self, key: str) -> dict[int, Any]:
        texts = enumerate(self._columns.get(key, ()))
        return {at: orjson.loads(bytes(text)) for at, text in texts if text and not _STARTS_UNEVENLY.match(text)}


@lru_cache(maxsize=16)
def _struct_decoder(keys: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    names = {f"field{at}": key for at, key in enumerate(keys)}
    fields = [(name, Any if key in _PARSED_KEYS else msgspec.Raw, ABSENT) for name, key in names.items()]
    record: Any = msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(List[record])


def unindexed_batches(chunk: Chunk) -> Iterator[Batch]:
    """The records that are Pending.ALL."""
    keys: tuple[str, ...] = ()
    for indices in _pending(chunk, Pending.ALL):
        keys = keys or tuple(_parse(chunk, int(indices[0]))[0])
        yield (batch := _parse_all(chunk, indices, keys[:_MOST_STRUCT_KEYS]))
        keys = tuple(dict.fromkeys([*keys[:_MOST_STRUCT_KEYS], *batch.key_counts]))


def id_batches(chunk: Chunk) -> Iterator[Batch]:
    """The records that are Pending.IDS, with only their ids."""
    keys, sizes = chunk.elements.keys, chunk.rows["size"].astype(np.int64)
    for indices in _pending(chunk, Pending.IDS):
        packed = _kernel.backend.gather(chunk.packed, (np.cumsum(sizes) - sizes)[indices], sizes[indices])
        choice = bytes(KEEP if key in _ID_KEYS else SKIP for key in keys).ljust(256, b"\0")
        yield Batch(indices, _kernel.backend.unpack(packed, 0, len(packed), keys, choice))


def _pending(chunk: Chunk, what: Pending) -> list[np.ndarray]:
    (indices,) = np.nonzero(chunk.rows["pending"] == what)
    if not len(indices):
        return []
    batch_numbers = np.cumsum(np.diff(chunk.spans[indices])) // _BATCH_BYTES
    return np.split(indices, np.flatnonzero(np.diff(batch_numbers)) + 1)


def _parse_all(chunk: Chunk, indices: np.ndarray, likely_keys: tuple[str, ...]) -> Batch:
    """Both fast parsers refuse NaN. orjson refuses all else that is odd, except a huge integer."""
    starts, ends = chunk.spans[indices].T.tolist()
    if chunk.elements.in_array and indices[-1] - indices[0] == len(indices) - 1:
        starts, ends = starts[:1], ends[-1:]  # with the commas between them
    text = b"[%b]" % b",".join([chunk.text[start:end] for start, end in zip(starts, ends)])
    large, has_large_exponent = _large_numbers(text)
    if not (large or has_large_exponent or (b"\\" in text and _ESCAPED_SURROGATE.search(text))):
        with suppress(ValueError, msgspec.DecodeError):  # the first for a key that no struct can have, such as a quote
            return _StructBatch(indices, text, likely_keys)
    if all(int(digits[0]) in INT64 for at in large if (digits := _LEADING_DIGITS.match(text, at))):
        with suppress(orjson.JSONDecodeError):
            if set(map(type, records := orjson.loads(text))) == {dict}:
                return Batch(indices, records)
    records, is_odd = zip(*(_parse(chunk, index) for index in indices.tolist()))
    return Batch(indices, list(records), np.array(is_odd))


def _large_numbers(text: bytes) -> tuple[list[int], bool]:
    """Where numbers with 16 whole digits start, and whether any exponent has 3. Some may be inside strings.

    A regular expression would take longer than parsing the text does.
    """
    data = np.frombuffer(text, np.uint8)
    starts_run = is_digit = data - np.uint8(ord("0")) < 10
    for length in (1, 2, 4, 8):  # each step doubles the run's length
        starts_run = starts_run[:-length] & starts_run[length:]
    (before,) = np.nonzero(starts_run[1:] & ~is_digit[:-16])
    large = before[(data[before] != ord(".")) & (data[before] != ord('"'))] + 1
    (exponents,) = np.nonzero(is_digit[:-1] & (data[1:] | 0x20 == ord("e")))
    return large.tolist(), any(_LARGE_EXPONENT.match(text, at) for at in exponents.tolist())


def _parse(chunk: Chunk, index: int) -> tuple[Record, bool]:
    """A record, and whether only the standard library's parser reads it right."""
    text = chunk.record_text(index)
    record = json.loads(text.decode())
    if not isinstance(record, dict):
        cause = f"this is {_KINDS.get(type(record), 'a number')}, but a record is an object. Remove it"
        raise NotARecord(chunk.offset + int(chunk.spans[index, 0]), cause, index)
    # As pairs, since a value that a repeated key hides is still in the text.
    return record, bool(_MAYBE_ODD.search(text)) and _is_odd(json.loads(text.decode(), object_pairs_hook=list))


def _is_odd(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_odd, value))
    if isinstance(value, str):
        return _SURROGATE.search(value) is not None
    return not math.isfinite(value) if isinstance(value, float) else type(value) is int and value not in INT64
