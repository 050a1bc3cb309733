"""Indexing one top-level array in parallel, ahead of what has been proved."""

from __future__ import annotations

import os
from concurrent.futures import Future
from itertools import islice
from typing import BinaryIO, Iterator

from lightcoco._convert.job import Job
from lightcoco._convert.scan import structure
from lightcoco._convert.scan.chunk import Span
from lightcoco._convert.scan.runs import Indexed, index_span

_PROBE_BYTES = 1 << 16


class Splitter:
    """Guessed cuts lie on a fixed grid, so a wrong one spoils two chunks, and the chunks never depend on timing."""

    def __init__(self, file: BinaryIO, job: Job) -> None:
        self._file, self._job = file, job
        self._cuts: dict[int, int | None] = {}

    def index_array(self, start: int, table: str | None) -> Iterator[Indexed]:
        """The chunks of the array whose elements begin at `start`, in order. Raises the first one's Fault."""
        job, source = self._job, self._file.name
        # Most arrays are short, and most wrong files show it at once: neither should wait for a worker.
        result = index_span(source, Span(start, None, min(job.sizes.chunk, _PROBE_BYTES), True), table, job.scratch)
        yield result
        pending: dict[Span, Future[Indexed]] = {}
        try:
            while not result.closed:
                spans = list(islice(self._spans(result.end), job.tasks_ahead))
                for span in [span for span in pending if span.start < result.end]:
                    pending.pop(span).cancel()
                for span in spans:
                    if span not in pending:
                        pending[span] = job.executor.submit(index_span, source, span, table, job.scratch)
                result = pending.pop(spans[0]).result()
                yield result
        finally:
            for future in pending.values():
                future.cancel()

    def _spans(self, start: int) -> Iterator[Span]:
        size = self._job.sizes.chunk
        while True:
            cut = self._guess(start // size + 1)
            yield Span(start, cut, size, False)
            if cut is None:
                return
            start = cut + 1

    def _guess(self, grid_point: int) -> int | None:
        if grid_point not in self._cuts:
            size = self._job.sizes.chunk
            offset = grid_point * size
            cut = structure.guess_cut(os.pread(self._file.fileno(), min(size, _PROBE_BYTES), offset))
            if cut is None:  # records may be longer than the probe
                cut = structure.guess_cut(os.pread(self._file.fileno(), size // 8, offset))
            self._cuts[grid_point] = None if cut is None else offset + cut
        return self._cuts[grid_point]
