"""Runs: the records of one chunk, sorted by image and spilled to disk.

A run file holds its keys, the offsets of its records, its rows, then the records, packed or as text. Any range of keys
is two contiguous reads.
"""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightcoco import _kernel
from lightcoco._base.errors import LightCocoError
from lightcoco._convert.scan.chunk import Chunk
from lightcoco._convert.scan.facts import complete_rows
from lightcoco._kernel.layout import ROW, Role
from lightcoco._store.writer import Dtypes, dtypes_of

_SAMPLES = 256
_GOLDEN_RATIO = 0.6180339887


class Run(NamedTuple):
    path: str
    rows: int
    dtypes: Dtypes
    fields: dict[str, int]
    sample_keys: np.ndarray  # some of its keys, for planning blocks of even size
    sample_weights: np.ndarray  # how many of its bytes each of those stands for


class Piece(NamedTuple):
    """The part of a run that belongs to one block."""

    path: str
    first_position: int
    rows_at: int
    rows: int
    data_at: int
    data_size: int


def stable_order(keys: np.ndarray) -> np.ndarray:
    """As a stable argsort. Where a key and its index fit in one integer, numpy sorts those several times faster."""
    keys, indices, index_bits = np.ascontiguousarray(keys), np.arange(len(keys)), len(keys).bit_length()
    if (keys[:-1] <= keys[1:]).all():
        return indices
    least = int(keys.min())
    if (int(keys.max()) - least).bit_length() + index_bits > 63:
        return np.argsort(keys, kind="stable")
    return np.sort((keys - least) << index_bits | indices) & (1 << index_bits) - 1


def reordered(data: Any, sizes: np.ndarray, order: np.ndarray) -> Any:
    """Records of the given sizes that lie one after another in `data`, in another order."""
    if _changes_nothing(order):
        return data
    sizes = sizes.astype(np.int64)
    return _kernel.backend.gather(data, (np.cumsum(sizes) - sizes)[order], sizes[order])


def reordered_rows(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    return rows if _changes_nothing(order) else rows.take(order)


def _changes_nothing(order: np.ndarray) -> bool:
    return bool((order[:-1] < order[1:]).all())


def spill(chunk: Chunk, packs: bool, scratch: Path) -> Run:
    """Sort a chunk's records by image, and write them to a run file."""
    if packs and not chunk.packed:
        raise LightCocoError("a worker has lightcoco without its compiled kernel. Install it there with a C compiler.")
    fields, rows = complete_rows(chunk), chunk.rows
    if not packs:
        rows["size"] = chunk.spans[:, 1] - chunk.spans[:, 0]
    order = stable_order(rows["key"])
    if packs:
        data = reordered(chunk.packed, rows["size"], order)
    else:
        data = _kernel.backend.gather(chunk.text, chunk.spans[order, 0], rows["size"][order].astype(np.int64))
    rows = reordered_rows(rows, order)
    keys = np.ascontiguousarray(rows["key"])
    offsets = 2 * keys.nbytes + 8 + rows.nbytes + np.append(0, np.cumsum(rows["size"], dtype=np.int64))
    path = scratch / f"{uuid.uuid4().hex}.run"
    with open(path, "wb") as file:
        file.writelines([keys.data, offsets.data, rows.view(np.uint8).data, data])

    weights = rows["size"] + np.int64(ROW.itemsize)
    if len(rows) > _SAMPLES:
        # Samples are evenly spaced, but each run starts them elsewhere, or all shuffled runs would pick the same keys.
        totals, phase = np.cumsum(weights), (chunk.offset + int(chunk.spans[0, 0])) * _GOLDEN_RATIO % 1
        keys = keys[np.searchsorted(totals, (np.arange(_SAMPLES) + phase) * (totals[-1] / _SAMPLES))]
        weights = np.full(_SAMPLES, totals[-1] // _SAMPLES)
    table = "images" if chunk.elements.role in (Role.ITEMS, Role.IMAGES) else "annotations"
    return Run(str(path), len(rows), dtypes_of(table, rows), fields, keys, weights)


def cut_run(run: Run, boundaries: np.ndarray) -> np.ndarray:
    """(rows_at, count, data_at, data_size) of the run's piece for each block."""
    index = np.fromfile(run.path, np.int64, 2 * run.rows + 1)
    cuts = np.concatenate([[0], np.searchsorted(index[: run.rows], boundaries), [run.rows]])
    offsets = index[run.rows :][cuts]
    return np.stack([index.nbytes + cuts[:-1] * ROW.itemsize, np.diff(cuts), offsets[:-1], np.diff(offsets)], axis=1)


def read_pieces(pieces: list[Piece]) -> tuple[np.ndarray, memoryview]:
    """The rows of all pieces, and their records."""
    counts = [piece.rows for piece in pieces]
    rows, data = np.empty(sum(counts), ROW), np.empty(sum(piece.data_size for piece in pieces), np.uint8).data
    free_rows, free_data = rows.view(np.uint8).data, data
    for piece in pieces:
        rows_size, descriptor = piece.rows * ROW.itemsize, os.open(piece.path, os.O_RDONLY)
        try:
            size = os.preadv(descriptor, [free_rows[:rows_size]], piece.rows_at)
            size += os.preadv(descriptor, [free_data[: piece.data_size]], piece.data_at)
        finally:
            os.close(descriptor)
        if size != rows_size + piece.data_size:
            raise OSError(f"{piece.path} became shorter while it was read")
        free_rows, free_data = free_rows[rows_size:], free_data[piece.data_size :]
    rows["position"] += np.repeat(np.array([piece.first_position for piece in pieces], np.int64), counts)
    return rows, data
