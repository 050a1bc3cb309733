"""zstd over one image's annotations, with one reusable context per thread."""

from __future__ import annotations

import threading

import zstandard

LEVEL = 1


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor().decompress


contexts = _Contexts()
Error = zstandard.ZstdError


def compress_each(text: memoryview, offsets: list[int]) -> list[bytes]:
    compress = zstandard.ZstdCompressor(level=LEVEL).compress
    return [compress(text[start:end]) for start, end in zip(offsets, offsets[1:])]
