"""Where values end in JSON text, found with numpy. Nothing here proves that the text is valid."""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple

import numpy as np

from lightcoco._convert import limits

WHITESPACE = b" \t\r\n"
_QUOTE, _COMMA, _OPEN, _CLOSE = b'",{}'
_FOLD = 0x20  # OR-ing it turns [ into { and ] into }
_PIECE = 1 << 17
_BETWEEN_OBJECTS = re.compile(rb"\}[ \t\r\n]*(,)[ \t\r\n]*\{")


class Layout(NamedTuple):
    """Offsets in text that starts where an element of an array or object does."""

    commas: list[int]  # between the elements
    close: int | None  # the bracket that ends them
    too_deep: int | None


def layout(text: bytes, first_only: bool = False) -> Layout:
    commas: list[int] = []
    for offsets, is_comma, depths in _marks(text):
        (stops,) = np.nonzero((depths < 0) | (depths > limits.NESTING))
        end = stops[0] if len(stops) else len(offsets)
        commas += offsets[:end][is_comma[:end] & (depths[:end] == 0)].tolist()
        if first_only and commas:
            return Layout(commas[:1], None, None)
        if len(stops):
            stop = int(offsets[end])
            return Layout(commas, stop, None) if depths[end] < 0 else Layout(commas, None, stop)
    return Layout(commas, None, None)


def guess_cut(window: bytes) -> int | None:
    """A comma that probably separates two records, in text cut from anywhere in an array."""
    first = _BETWEEN_OBJECTS.search(window)
    if first is None:
        return None
    # The first match may be inside a record, such as in panoptic `segments_info`: take the shallowest that follows.
    best, least = first.start(1), 0
    base = best + 1
    for offsets, is_comma, depths in _marks(window[base:]):
        shallower = is_comma & (depths < least)
        for offset, depth in zip(offsets[shallower].tolist(), depths[shallower].tolist()):
            if depth < least and window[base + offset + 1 : base + offset + 256].lstrip(WHITESPACE)[:1] == b"{":
                best, least = base + offset, depth
    return best


def object_bounds(text: bytes | bytearray, count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """(starts, ends) of a valid array's `count` objects, if braces alone tell.

    Each boundary is a } whose next brace is a {. Where there are no more such places than boundaries, all are.
    """
    data = np.frombuffer(text, np.uint8)
    braces = np.concatenate(
        [low + np.flatnonzero((piece == _OPEN) | (piece == _CLOSE)) for low, piece in cache_sized(data)]
    )
    opens = data[braces] == _OPEN
    (before,) = np.nonzero(~opens[:-1] & opens[1:])
    if len(before) != count - 1:
        return None
    return np.append(braces[0], braces[before + 1]), np.append(braces[before], braces[-1]) + 1


def cache_sized(data: np.ndarray, overlap: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Pieces whose temporaries stay in the processor's cache, which makes numpy several times faster."""
    for low in range(0, len(data), _PIECE):
        yield low, data[low : low + _PIECE + overlap]


def totals(data: np.ndarray, starts: np.ndarray, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """How many bytes pass the test from each start to the next.

    Sums of bytes are vectorised, so the text is also cut wherever one could overflow.
    """
    cuts = np.concatenate([starts, (np.arange(0, len(data), _PIECE)[:, None] + np.arange(0, _PIECE, 255)).ravel()])
    order = np.argsort(cuts, kind="stable")[: np.count_nonzero(cuts < len(data))]
    cuts, sums = cuts[order], np.zeros(len(order), np.uint8)
    for low, piece in cache_sized(data):
        first, last = np.searchsorted(cuts, (low, low + _PIECE))
        np.add.reduceat(test(piece).view(np.uint8), cuts[first:last] - low, dtype=np.uint8, out=sums[first:last])
    sums[:-1][cuts[:-1] == cuts[1:]] = 0  # reduceat gives an element, not 0, for an empty piece
    return np.add.reduceat(sums, np.flatnonzero(order < len(starts)), dtype=np.int64)


def is_opener(data: np.ndarray) -> np.ndarray:
    return data | _FOLD == _OPEN


def _marks(text: bytes) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Commas and brackets outside strings, a piece at a time: (offsets, which are commas, the depth after each)."""
    low, step, depth, in_string, escaped = 0, 1 << 12, 0, 0, False
    while low < len(text):
        piece = text[low : low + step]
        if escaped:
            piece = b"_" + piece[1:]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = piece.endswith(b"\\")
        data = np.frombuffer(piece, np.uint8)
        folded = data | _FOLD
        offsets = np.flatnonzero((data == _QUOTE) | (data == _COMMA) | (folded == _OPEN) | (folded == _CLOSE))
        quotes = data[offsets] == _QUOTE
        inside = np.logical_xor.accumulate(quotes) ^ bool(in_string)
        in_string ^= int(np.count_nonzero(quotes)) & 1
        offsets = offsets[~(inside | quotes)]
        kinds = folded[offsets]
        changes = (kinds == _OPEN).view(np.int8) - (kinds == _CLOSE).view(np.int8)
        depths = np.cumsum(changes, dtype=np.int32) + depth
        depth = int(depths[-1]) if len(depths) else depth
        yield offsets + low, changes == 0, depths
        low, step = low + step, min(step * 4, _PIECE)
