"""A position in a JSON file, which moves over punctuation, single values and whole arrays."""

from __future__ import annotations

import json
import os
from typing import Any, BinaryIO

from lightcoco._base.errors import shown
from lightcoco._base.log import MIB
from lightcoco._convert import limits
from lightcoco._convert.job import Job
from lightcoco._convert.limits import Fault
from lightcoco._convert.scan.chunk import WHITESPACE, Elements, read_chunk
from lightcoco._convert.scan.runs import Run
from lightcoco._convert.scan.splitter import index_elements
from lightcoco._kernel.layout import Role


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
        for chunk in index_elements(Elements(self._file.name, in_array, role, self._job.keys), self.at, self._job):
            runs += [chunk.run] if chunk.run else []
            self._job.advance(chunk.end - self.at)
            self.at, self.records = chunk.end, self.records + chunk.count
        self.records = None
        return runs

    def line_of(self, offset: int) -> int:
        pieces = (os.pread(self._file.fileno(), min(MIB, offset - at), at) for at in range(0, offset, MIB))
        return 1 + sum(piece.count(b"\n") for piece in pieces)
