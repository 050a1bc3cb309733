"""The first pass: walking a file's top level, and handing its arrays to the splitter."""

from __future__ import annotations

import codecs
import json
import os
import re
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lightcoco._base.errors import SourceError, shown
from lightcoco._convert import limits
from lightcoco._convert.job import Job
from lightcoco._convert.limits import Fault
from lightcoco._convert.scan import exact, structure
from lightcoco._convert.scan.chunk import scan_elements
from lightcoco._convert.scan.runs import Run
from lightcoco._convert.scan.splitter import Splitter
from lightcoco._store.manifest import TABLES, Member

_KEY = re.compile(rb'"(?:[^"\\]|\\.)*"', re.DOTALL)
_KEY_BYTES = 1 << 16
_EXPECTED = 'an object with an "images" or "annotations" list, or a list of results with an "image_id" each'


class Document(NamedTuple):
    path: Path
    is_list: bool
    members: dict[str, tuple[int, int]]  # each top-level value's bytes in the file
    tables: dict[str, list[Run]]

    def read_member(self, key: str) -> bytes:
        start, end = self.members[key]
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), end - start, start)

    def write_skeleton(self, path: Path) -> list[Member]:
        """The document with its two tables emptied."""
        members: list[Member] = []
        with open(self.path, "rb") as source, open(path, "wb") as file:
            file.write(b"[" if self.is_list else b"{")
            for key, (start, end) in self.members.items():
                file.write(f"{', ' if members else ''}{json.dumps(key)}: ".encode())
                written = file.tell()
                if key in self.tables:
                    file.write(b"[]")
                else:
                    for low in range(start, end, limits.MIB):
                        file.write(os.pread(source.fileno(), min(limits.MIB, end - low), low))
                members.append(Member(key, written, file.tell()))
            file.write(b"]" if self.is_list else b"}")
        return members


def scan_document(path: Path, name: str, job: Job) -> Document:
    """Check and index the UTF-8 file at `path`, which errors call `name`."""
    with open(path, "rb") as file:
        walker = _Walker(file, name, job)
        try:
            return walker.walk()
        except Fault as fault:
            record = f"[{walker.records + fault.record}]" if walker.in_array and fault.record is not None else ""
            place = f", in {walker.key or ''}{record}" if walker.key or record else ""
            raise SourceError(f"{name}: byte {fault.offset:,}{place}: {fault.cause}.") from None


class _Walker:
    def __init__(self, file: BinaryIO, name: str, job: Job) -> None:
        self._file, self._name, self._job, self._splitter = file, name, job, Splitter(file, job)
        self._at = len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0
        self._members: dict[str, tuple[int, int]] = {}
        self._tables: dict[str, list[Run]] = {}
        # Where the walk is, for error messages.
        self.key, self.in_array, self.records = "", False, 0

    def walk(self) -> Document:
        opener = self._peek()
        if not opener:
            raise SourceError(f"{self._name}: the file is empty. Download or write it again.")
        if opener not in b"[{":
            head = os.pread(self._file.fileno(), 40, self._at).decode(errors="replace")
            raise Fault(self._at, f"not COCO JSON: the file starts with {shown(head)}. Expected {_EXPECTED}")
        if opener == b"[":
            self._tables["annotations"] = self._array("annotations", is_results=True)
        else:
            self._object()
        if self._peek():
            raise Fault(self._at, "more follows the document, as in JSON Lines. Save the data as one JSON document")
        if not self._tables:
            raise self._not_coco(f"its keys are {shown(list(self._members))}")
        for table in TABLES:
            if table in self._members and table not in self._tables:
                start = self._members[table][0]
                if os.pread(self._file.fileno(), 4, start) != b"null":
                    raise self._not_coco(f'"{table}" at byte {start:,} is not a list')
        return Document(Path(self._file.name), opener == b"[", self._members, self._tables)

    def _object(self) -> None:
        self._at += 1
        if self._peek() == b"}":
            self._at += 1
            return
        for _ in range(limits.TOP_LEVEL_KEYS):
            key = self._key()
            self.key = key if key.isidentifier() and len(key) < 80 else shown(key)
            self._expect(b":")
            is_array, start = self._peek() == b"[", self._at
            self._tables.pop(key, None)  # a repeated key keeps its last value
            if not is_array:
                self._value()
            elif key in TABLES:
                self._tables[key] = self._array(key)
            else:
                self._array(None)
            if key == "categories" and self._at - start > limits.RECORD_BYTES:
                raise Fault(start, limits.TOO_LARGE)
            self._members[key], self.key = (start, self._at), ""
            if self._expect(b",}") == b"}":
                return
        raise self._not_coco(f"it has more than the limit of {limits.TOP_LEVEL_KEYS:,} top-level keys")

    def _key(self) -> str:
        self._expect(b'"', "a key in double quotes, as after a trailing comma")
        start = self._at - 1
        text = os.pread(self._file.fileno(), _KEY_BYTES, start)
        match = _KEY.match(text)
        if match is None:
            if len(text) < _KEY_BYTES:
                raise Fault(start + len(text), limits.ENDS_EARLY)
            raise Fault(start, f"a top-level key is longer than the limit of {_KEY_BYTES:,} bytes. Shorten it")
        self._at = start + match.end()
        return exact.parse_exactly(match.group(), start)[0]

    def _value(self) -> None:
        (size,), _ = scan_elements(self._file, self._at, 1 << 12, first_only=True)
        text = os.pread(self._file.fileno(), size, self._at).rstrip(structure.WHITESPACE)
        exact.parse_exactly(text, self._at)
        self._at += len(text)

    def _array(self, table: str | None, is_results: bool = False) -> list[Run]:
        runs: list[Run] = []
        self.in_array, self.records = True, 0
        for chunk in self._splitter.index_array(self._at + 1, table):
            if chunk.run:
                if is_results and not runs and "image_id" not in chunk.run.fields:
                    raise self._not_coco(f"it is a list of objects with the keys {shown(list(chunk.run.fields))}")
                runs.append(chunk.run)
            self._job.advance(chunk.end - self._at)
            self._at, self.records = chunk.end, self.records + chunk.rows
        self.in_array = False
        return runs

    def _peek(self) -> bytes:
        """Skip whitespace and return the next byte, or nothing at the file's end."""
        while text := os.pread(self._file.fileno(), 1 << 12, self._at):
            rest = text.lstrip(structure.WHITESPACE)
            self._at += len(text) - len(rest)
            if rest:
                return rest[:1]
        return b""

    def _expect(self, allowed: bytes, what: str = "") -> bytes:
        found = self._peek()
        if not found:
            raise Fault(self._at, limits.ENDS_EARLY)
        if found not in allowed:
            what = what or " or ".join(repr(chr(byte)) for byte in allowed)
            raise Fault(
                self._at, f"invalid JSON: found {shown(chr(found[0]))} in place of {what}. Correct the file there"
            )
        self._at += 1
        return found

    def _not_coco(self, reason: str) -> SourceError:
        return SourceError(f"{self._name}: not a COCO file: {reason}. Expected {_EXPECTED}.")
