"""Ids as integers that agree exactly when Python's dict would join the ids."""

from __future__ import annotations

import re
import struct
import tempfile
from pathlib import Path
from typing import Any, Iterable, Iterator

import numpy as np
import xxhash

from lightcoco._base.errors import RecordError, shown

INT64 = range(-(2**63), 2**63)
_KEYS_AT_ONCE = 1 << 21
_MIX = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads consecutive ids evenly


def hashed(data: bytes | memoryview) -> tuple[int, int]:
    """A (key, check) pair. The check is never 0, which tells it from an integer's pair."""
    key, check = struct.unpack(">qq", xxhash.xxh3_128_digest(data))
    return key, check | 1


def identity(value: object) -> tuple[int, int] | None:
    """The (key, check) pair of an id, or None for a value that cannot be one.

    `1`, `1.0` and `True` give (1, 0); `"1"` gives a hash.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and int(value) in INT64:
        return int(value), 0
    if isinstance(value, str):
        return hashed(b"s" + value.encode("utf-8", "surrogatepass"))
    if value is None or isinstance(value, (int, float)):
        return hashed(b"n" + repr(value).encode())
    return None


def keys_of_ids(ids: Iterable[Any]) -> np.ndarray:
    """A value that cannot be an id is left out."""
    return np.array([pair[0] for pair in map(identity, ids) if pair], np.int64)


def unsortable_image_ids(file: object, ids: Iterable[Any]) -> RecordError:
    kinds = shown(list({type(each): each for each in ids}.values()))
    return RecordError(
        f"{file}: image ids such as {kinds} cannot be sorted. "
        'Use one type, or read the file with LightCocoDataset(format="coco").'
    )


def respelled(key: Any) -> Any:
    """An id in quotes as a number, and a number in quotes. Any other value stays."""
    if isinstance(key, str):
        return int(key) if re.fullmatch(r"\s*-?[0-9]{1,99}\s*", key, re.ASCII) else key
    return str(key) if type(key) is int else key


def repeated_keys(pieces: Iterable[np.ndarray], count: int, folder: Path | None) -> Iterator[np.ndarray]:
    """In sorted pieces, each of `count` int64 keys once for every time that it is repeated. Many spill to `folder`."""
    for keys in _shares_of(pieces, count // _KEYS_AT_ONCE + 1, folder):
        keys.sort()
        yield keys[1:][keys[1:] == keys[:-1]]


def _shares_of(pieces: Iterable[np.ndarray], shares: int, folder: Path | None) -> Iterator[np.ndarray]:
    """The keys in shares that fit in memory, with equal ones in the same."""
    if shares == 1:
        yield np.concatenate([np.empty(0, np.int64), *pieces])
        return
    with tempfile.TemporaryFile(dir=folder) as file:
        cuts = []  # for each piece, where each share starts in the file
        for keys in pieces:
            share_of = ((keys.view(np.uint64) * _MIX >> np.uint64(32)) % np.uint64(shares)).astype(np.uint16)
            cuts.append(file.tell() + 8 * np.append(0, np.bincount(share_of, minlength=shares).cumsum()))
            file.write(keys[np.argsort(share_of, kind="stable")].data)
        for share in range(shares):
            data = bytearray()
            for cut in cuts:
                file.seek(cut[share])
                data += file.read(cut[share + 1] - cut[share])
            yield np.frombuffer(data, np.int64)
