"""Scanning one array in parallel, although only a scan from its start can tell where its records begin.

The file is cut on a fixed grid, and a chunk is the records that start in one cell. A task guesses where the first of
them starts. If the chunk before ends just there, the guess was right; if not, the cell is scanned again. So the chunks
never depend on a guess, or on timing.
"""

from __future__ import annotations

import os
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Iterator, NamedTuple

from lightcoco._convert.job import Job
from lightcoco._convert.limits import Fault
from lightcoco._convert.scan.chunk import Chunk, Elements, guess_chunk, read_chunk
from lightcoco._convert.scan.runs import Run, spill
from lightcoco._kernel.layout import Ending

_PROBE_BYTES = 1 << 16


class Indexed(NamedTuple):
    start: int
    end: int
    count: int  # type: ignore[assignment]
    closed: bool
    run: Run | None


def index_elements(elements: Elements, start: int, job: Job) -> Iterator[Indexed]:
    """The chunks from `start` on, in order. Raises a Fault for the first invalid element."""
    size, file_size = job.sizes.chunk, os.path.getsize(elements.path)
    # Most arrays are short, and most wrong files show it at once: neither should wait for a worker.
    result = _indexed(read_chunk(elements, start, start + min(size, _PROBE_BYTES)), job.packs, job.scratch)
    yield result
    pending: dict[int, Future[Indexed | None]] = {}
    submitted = result.end // size
    try:
        while not result.closed:
            cell = result.end // size
            for ahead in range(max(submitted, cell) + 1, min(cell + job.tasks_ahead, file_size // size) + 1):
                span = ahead * size, (ahead + 1) * size
                pending[ahead] = job.executor.submit(_index_cell, elements, *span, job.packs, job.scratch)
                submitted = ahead
            guessed = pending.pop(cell).result() if cell in pending else None
            if guessed is None or guessed.start != result.end:
                guessed = _indexed(read_chunk(elements, result.end, (cell + 1) * size), job.packs, job.scratch)
            yield (result := guessed)
    finally:
        for future in pending.values():
            future.cancel()


def _index_cell(elements: Elements, low: int, stop: int, packs: bool, scratch: Path) -> Indexed | None:
    """The first pass's task."""
    with suppress(Fault):  # it may come from a wrong guess; if not, the cell is scanned again and raises it
        chunk = guess_chunk(elements, low, stop)
        return _indexed(chunk, packs, scratch) if chunk else None
    return None


def _indexed(chunk: Chunk, packs: bool, scratch: Path) -> Indexed:
    start, end = chunk.offset + int(chunk.spans[0, 0]), chunk.offset + chunk.next
    run = spill(chunk, packs, scratch) if chunk.elements.role else None
    return Indexed(start, end, len(chunk.spans), chunk.ending == Ending.CLOSED, run)
