"""Runs: the records of one chunk, sorted by image and spilled to disk.

A run file holds its keys, its text offsets, its rows, then its text. Any range of keys is two contiguous reads.
The text of a chunk that is sorted already stays in the source.
"""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lightcoco._convert.scan import facts
from lightcoco._convert.scan.chunk import Chunk, Span, read_chunk
from lightcoco._store.columns import text_to_arrow, to_arrow
from lightcoco._store.writer import ROW, Dtypes, dtypes_of

_SAMPLES = 256


class Run(NamedTuple):
    path: str
    text_path: str
    rows: int
    dtypes: Dtypes
    fields: dict[str, int]
    sample_keys: np.ndarray  # with the weights, a sketch of how the run's bytes spread over keys
    sample_weights: np.ndarray


class Indexed(NamedTuple):
    rows: int
    end: int
    closed: bool
    run: Run | None


class Piece(NamedTuple):
    """The part of a run that belongs to one block."""

    path: str
    text_path: str
    first_position: int
    rows_at: int
    rows: int
    text_at: int
    text_size: int


def index_span(source: str, span: Span, table: str | None, scratch: Path) -> Indexed:
    """The first pass's task. Arrays other than the two tables are only checked."""
    chunk = read_chunk(source, span)
    run = None
    if table and chunk.values:
        chunk.require_objects()
        run = _spill(chunk, table, source, scratch / f"{uuid.uuid4().hex}.run")
    return Indexed(len(chunk.values), chunk.end, chunk.closed, run)


def paired(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Offsets for `gather` in which span i is piece 2i, and the gaps are the odd pieces."""
    return np.stack([starts, ends], axis=1).ravel() if len(starts) else np.zeros(1, np.int64)


def gather(text: Any, offsets: np.ndarray, indices: np.ndarray) -> pa.Buffer:
    """The chosen pieces of `text`, joined."""
    pieces = text_to_arrow(text, offsets, pa.large_binary())
    return pieces.take(to_arrow(indices, "int64")).buffers()[2]


def _spill(chunk: Chunk, table: str, source: str, path: Path) -> Run:
    rows = facts.image_rows(chunk) if table == "images" else facts.annotation_rows(chunk)
    keys = np.ascontiguousarray(rows["key"])
    # Each record takes along the byte after it, which becomes its comma or closing bracket.
    if (keys[:-1] <= keys[1:]).all():
        text_path, text = source, b""
        offsets = chunk.offset + np.append(chunk.starts, chunk.ends[-1] + 1)
    else:
        order = np.argsort(keys, kind="stable")
        rows, keys = rows.take(order), keys[order]
        text_path, text = str(path), gather(chunk.text, paired(chunk.starts, chunk.ends + 1), order * 2)
        text_at = 2 * keys.nbytes + 8 + rows.nbytes
        offsets = text_at + np.concatenate([[0], np.cumsum(rows["json_length"] + 1, dtype=np.int64)])
    rows["extent"] = np.diff(offsets)
    with open(path, "wb") as file:
        file.writelines([keys.data, offsets.data, rows.view(np.uint8).data, text])

    weights = rows["json_length"] + np.int64(rows.itemsize)
    if len(rows) > _SAMPLES:
        # The phase varies, or the samples of shuffled runs would all cluster at the same keys.
        totals, phase = np.cumsum(weights), chunk.offset * 0.6180339887 % 1
        keys = keys[np.searchsorted(totals, (np.arange(_SAMPLES) + phase) * (totals[-1] / _SAMPLES))]
        weights = np.full(_SAMPLES, totals[-1] // _SAMPLES)
    return Run(str(path), text_path, len(rows), dtypes_of(table, rows), chunk.field_counts(), keys, weights)


def cut_run(run: Run, table: str, boundaries: np.ndarray) -> np.ndarray:
    """(rows_at, count, text_at, text_size) of the run's piece for each block."""
    index = np.fromfile(run.path, np.int64, 2 * run.rows + 1)
    cuts = np.concatenate([[0], np.searchsorted(index[: run.rows], boundaries), [run.rows]])
    offsets, width = index[run.rows :][cuts], ROW[table].itemsize
    return np.stack([index.nbytes + cuts[:-1] * width, np.diff(cuts), offsets[:-1], np.diff(offsets)], axis=1)


def read_pieces(pieces: list[Piece], table: str, prefix: bytes = b"") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of all pieces, their text after `prefix`, and where each starts in it."""
    counts = [piece.rows for piece in pieces]
    rows = np.empty(sum(counts), ROW[table])
    text = np.empty(len(prefix) + sum(piece.text_size for piece in pieces), np.uint8)
    text.data[: len(prefix)] = prefix
    free_rows, free_text, width = rows.view(np.uint8).data, text.data[len(prefix) :], rows.itemsize
    for piece in pieces:
        rows_size = piece.rows * width
        _read_into(free_rows[:rows_size], piece.path, piece.rows_at)
        _read_into(free_text[: piece.text_size], piece.text_path, piece.text_at)
        free_rows, free_text = free_rows[rows_size:], free_text[piece.text_size :]
    rows["position"] += np.repeat(np.array([piece.first_position for piece in pieces], np.int64), counts)
    return rows, text, len(prefix) + np.cumsum(rows["extent"], dtype=np.int64) - rows["extent"]


def _read_into(target: memoryview, path: str, offset: int) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if os.preadv(descriptor, [target], offset) != len(target):
            raise OSError(f"{path} became shorter while it was read")
    finally:
        os.close(descriptor)
