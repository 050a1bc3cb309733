"""zstd over one record's text, with one reusable context per thread."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import zstandard

_LEVEL = 1

Error = zstandard.ZstdError


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor().decompress
        self.place: Any = None
        self.text = b""


_latest = _PerThread()


def decompress(frame: memoryview, owner: object, number: int) -> bytes:
    """The latest text is kept, or reading an image's annotations one by one would unpack all of them for each."""
    if _latest.place != (place := (weakref.ref(owner), number)):
        _latest.text, _latest.place = _latest.decompress(frame), place
    return _latest.text


def compress_each(text: memoryview, offsets: list[int]) -> list[bytes]:
    compress = zstandard.ZstdCompressor(level=_LEVEL).compress
    return [compress(text[start:end]) for start, end in zip(offsets, offsets[1:])]
