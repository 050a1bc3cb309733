"""Columns of parsed JSON values as numpy arrays: at C speed when they are uniform, one by one when not."""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import chain
from operator import countOf
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw, msgpack

from lightcoco._convert.scan.structure import totals
from lightcoco._store.ids import INT64, identity

NUMBERS = frozenset((int, float))
_PACKED_BOX = np.dtype([("tag", "u1"), ("items", [("tag", "u1"), ("value", ">f8")], 4)])


class Ids(NamedTuple):
    keys: np.ndarray
    checks: np.ndarray
    missing: np.ndarray
    not_int: np.ndarray


def integers(values: list[Any]) -> np.ndarray | None:
    """The values as int64, if they all are."""
    if countOf(map(type, values), int) == len(values):
        with suppress(OverflowError):
            return np.fromiter(values, np.int64, len(values))
    return None


def ids(values: list[Any] | None, count: int) -> Ids:
    zeros, nowhere = np.zeros(count, np.int64), np.zeros(count, bool)
    if values is None:
        return Ids(zeros, zeros, ~nowhere, ~nowhere)
    if (keys := integers(values)) is not None:
        return Ids(keys, zeros, nowhere, nowhere)
    pairs = list(map(identity, values))
    keys, checks = np.array([pair or (0, 0) for pair in pairs], np.int64).T
    not_int = [type(value) is not int or value not in INT64 for value in values]
    return Ids(keys, checks, np.array([pair is None for pair in pairs]), np.array(not_int))


def reals(values: list[Any]) -> np.ndarray:
    """The values as float64, with NaN for each that is not a number or that float64 would round."""
    if NUMBERS.issuperset(map(type, values)):
        with suppress(OverflowError):
            result = np.fromiter(values, np.float64, len(values))
            if not (np.abs(result) >= 2.0**53).any():
                return result
    return np.array([value if _is_real(value) else np.nan for value in values], np.float64)


def boxes(values: list[Any]) -> np.ndarray:
    """(n, 4), with NaN for what is not a list of four numbers. Tuples come from the fast path, and hold floats."""
    if type(values[0]) is tuple:
        # In MessagePack each is 37 bytes, so numpy can read them without touching a Python float.
        packed = msgpack.encode(values)
        return np.frombuffer(packed, _PACKED_BOX, offset=len(packed) - 37 * len(values))["items"]["value"].astype(float)
    values = [value if type(value) is list and len(value) == 4 else [None] * 4 for value in values]
    return reals(list(chain.from_iterable(values))).reshape(-1, 4)


def small_counts(values: list[Any] | None, count: int, greatest: int) -> np.ndarray:
    """Each value that equals an integer from 0 to `greatest`, and -1 for the others."""
    numbers = np.full(count, np.nan) if values is None else reals(values)
    return np.where((numbers >= 0) & (numbers <= greatest) & (numbers == np.floor(numbers)), numbers, -1)


def is_numeric_list(value: Any) -> bool:
    return type(value) is list and all(_is_real(item) or type(item) is bool for item in value)


def lengths(values: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Each value's `len`, or -1; and whether it is a list of numbers. Values are all parsed, or all Raw."""
    if not values or type(values[0]) is not Raw:
        sizes = [len(value) if isinstance(value, (list, dict, str)) else -1 for value in values]
        numeric = [type(value) is list and NUMBERS.issuperset(map(type, value)) for value in values]
        return np.array(sizes, np.int64), np.array(numeric, bool)
    # Counting commas is several times faster than making a float of every coordinate.
    data = np.frombuffer(b"".join(values), np.uint8)
    widths = np.fromiter(map(len, values), np.int64, len(values))
    starts = np.cumsum(widths) - widths
    commas = totals(data, starts, lambda piece: piece == ord(","))
    # A list of plain numbers has no quote, and nothing above the digits but its two brackets.
    others = totals(data, starts, lambda piece: (piece > ord("9")) | (piece == ord('"')))
    plain = (others == 2) & (data[starts] == ord("[")) & (commas > 0)
    counts = commas + 1
    if not plain.all():
        counts[~plain], plain[~plain] = lengths([json.loads(bytes(values[index])) for index in np.flatnonzero(~plain)])
    return counts, plain


def _is_real(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) <= 2**53)
