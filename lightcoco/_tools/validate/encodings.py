"""Reading numbers, sizes, masks and words that may be malformed."""

from __future__ import annotations

import re
import string
from math import isfinite
from typing import Any

import numpy as np

from lightcoco._store.block import Record

# By voc_size. The next code stands for any other character, and the one after it, voc_size, for padding.
_ALPHABETS = {96: "".join(map(chr, range(32, 127))), 37: string.ascii_lowercase + string.digits}


def are_finite(values: Any) -> bool:
    """Whether this is a list of finite numbers. Summing them is quicker than testing each."""
    try:
        return type(values) is list and isfinite(sum(values, 0.0))
    except (TypeError, OverflowError):
        return False


def cvat_rotation(annotation: Record) -> float:
    """The degrees by which CVAT turns a box clockwise about its centre."""
    attributes = annotation.get("attributes")
    angle: Any = attributes.get("rotation") if isinstance(attributes, dict) else None
    return angle if type(angle) in (int, float) and are_finite([angle]) else 0


def side_length(value: Any) -> Any:
    """A width or height, as a number if it is written as digits in a string."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value) else value


def run_lengths(counts: Any) -> np.ndarray | None:
    """The runs of an RLE's `counts`, or None if it is malformed. pycocotools trusts them, and may crash."""
    if isinstance(counts, str):
        runs = _unpacked(counts)
    elif isinstance(counts, list) and all(type(run) in (int, float) and 0 <= run < 2**32 for run in counts):
        runs = np.array(counts, np.int64)
    else:
        return None
    return None if runs is None or (runs < 0).any() else runs


def _unpacked(text: str) -> np.ndarray | None:
    """Decode compressed RLE. A character holds five bits of a number, the lowest first, and a sixth if more follow.

    From the fourth run on, the number is the difference from the run two places before.
    """
    codes = np.frombuffer(text.encode("ascii", "backslashreplace"), np.uint8).astype(np.int64) - ord("0")
    if not text or not text.isascii() or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        return None
    (ends,) = np.nonzero(codes & 32 == 0)
    widths = np.diff(ends, prepend=-1)
    if widths.max() > 7:
        return None
    starts = ends + 1 - widths
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(starts, widths)), starts)
    runs -= (codes[ends] >> 4) << 5 * widths  # the last character's top bit is the sign
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return runs


def respelled(key: Any) -> Any:
    """An id in quotes as a number, and a number in quotes. Any other value stays."""
    if isinstance(key, str):
        return int(key) if re.fullmatch(r"\s*-?[0-9]{1,99}\s*", key, re.ASCII) else key
    return str(key) if type(key) is int else key


def decoded(rec: Any, voc_size: int | None) -> str:
    """A word as text; or as its codes, if the alphabet is not known."""
    if not isinstance(rec, list):
        return str(rec)
    codes = [code for code in rec if code != (voc_size or 0)]
    alphabet = _ALPHABETS.get(voc_size or 0)
    if alphabet is None:
        return " ".join(map(str, codes))
    return "".join(alphabet[code] if type(code) is int and 0 <= code < len(alphabet) else "\ufffd" for code in codes)
