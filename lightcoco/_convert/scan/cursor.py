"""A position in a JSON file, which moves over punctuation, single values, and whole arrays in parallel."""

from __future__ import annotations

import json
import os
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Iterator, NamedTuple

from lightcoco._base.errors import shown
from lightcoco._base.log import MIB
from lightcoco._convert import limits
from lightcoco._convert.job import Job
from lightcoco._convert.limits import Fault
from lightcoco._convert.scan.chunk import WHITESPACE, Chunk, Elements, guess_chunk, read_chunk
from lightcoco._convert.scan.runs import Run, spill
from lightcoco._kernel.layout import Ending, Role

_PROBE_BYTES = 1 << 16


class Cursor:
    def __init__(self, file: BinaryIO, job: Job) -> None:
        self._file, self._job = file, job
        self.at = 0
        self.records: int | None = None  # inside an array, how many elements lie before `at`

    def read(self, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, self.at)

    def peek(self) -> bytes:
        """Skip whitespace and return the next byte, or nothing at the file's end."""
        while text := self.read(1 << 12):
            rest = text.lstrip(WHITESPACE)
            self.at += len(text) - len(rest)
            if rest:
                return rest[:1]
        return b""

    def require(self, allowed: bytes, what: str = "") -> bytes:
        found = self.peek()
        if not found:
            raise Fault(self.at, limits.ENDS_EARLY)
        if found not in allowed:
            what = what or " or ".join(repr(chr(byte)) for byte in allowed)
            problem = f"found {shown(chr(found[0]))} in place of {what}"
            raise Fault(self.at, f"invalid JSON: {problem}. Correct the file there")
        return found

    def take(self, allowed: bytes) -> bytes:
        found = self.require(allowed)
        self.at += 1
        return found

    def value(self) -> bytes:
        """Check and pass over one value, and return its text."""
        self.peek()
        chunk = read_chunk(Elements(self._file.name, False, Role.NONE, ()), self.at, self.at + 1)
        self.at += int(chunk.spans[0, 1])
        return chunk.record_text(0)

    def first_keys(self) -> list[str] | None:
        """The keys of the first element of the array that is next, without moving. None if it has no element."""
        start, self.records = self.at, 0
        self.take(b"[")
        first: Any = None if self.peek() == b"]" else [json.loads(self.value().decode())]
        self.at, self.records = start, None
        return first and list(first[0] if isinstance(first[0], dict) else ())

    def elements(self, role: Role, in_array: bool = True) -> list[Run]:
        """Scan the array that is next, or else all values up to the file's end."""
        if in_array and self.take(b"[") and self.peek() == b"]":
            self.at += 1
            return []
        runs, self.records = [], 0
        for chunk in _index_elements(Elements(self._file.name, in_array, role, self._job.keys), self.at, self._job):
            runs += [chunk.run] if chunk.run else []
            self._job.advance(chunk.end - self.at)
            self.at, self.records = chunk.end, self.records + chunk.count
        self.records = None
        return runs

    def line_of(self, offset: int) -> int:
        pieces = (os.pread(self._file.fileno(), min(MIB, offset - at), at) for at in range(0, offset, MIB))
        return 1 + sum(piece.count(b"\n") for piece in pieces)


class Indexed(NamedTuple):
    start: int
    end: int
    count: int  # type: ignore[assignment]
    closed: bool
    run: Run | None


def _index_elements(elements: Elements, start: int, job: Job) -> Iterator[Indexed]:
    """The chunks from `start` on, in order. Raises a Fault for the first invalid element.

    Only a scan from an array's start can tell where its records begin. So the file is cut on a fixed grid, and a chunk
    is the records that start in one cell. A task guesses where the first of them starts. If the chunk before ends just
    there, the guess was right; if not, the cell is scanned again. The chunks never depend on a guess, or on timing.
    """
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
