"""The first pass: walking a file's top level, and scanning its arrays as its shape asks."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Iterable, NamedTuple

from lightcoco._base.errors import SourceError, shown
from lightcoco._base.log import MIB
from lightcoco._convert import limits, shapes
from lightcoco._convert.job import Job
from lightcoco._convert.limits import Fault, NotARecord
from lightcoco._convert.scan.cursor import Cursor
from lightcoco._convert.scan.runs import Run
from lightcoco._convert.shapes import Shape, is_named_as_lines
from lightcoco._kernel.layout import INDEXED_KEYS, SPELLED_KEY, Role
from lightcoco._store.manifest import Member

WINDOWS, WINDOW_BYTES = 32, 1 << 14  # of the source, which are sampled for its keys
_KEY = re.compile(rb'"([^"\\\x00-\x1f]{1,64})"[ \t\r\n]*:')
_KEY_BYTES = 1 << 16
# A first line that does not open a list of records, then any blank lines, then a { in the first column.
_SECOND_LINE_OPENS = re.compile(rb"(?!\[\s*\n|\[\{)[^\n]*\n(\s*\n)?\{")
_EXPECTED = (
    'Expected an object with an "images", "annotations" or "data_list" list, a list of records, or JSON Lines. For '
    "any other file, wrap the code that loads it in lightcoco.share"
)


class Document(NamedTuple):
    """What the first pass has found in a file."""

    path: Path
    shape: Shape
    keys: tuple[str, ...]  # the table that its records were packed with
    members: dict[str, tuple[int, int]]  # each top-level value's bytes in the file
    tables: dict[str, list[Run]]

    def read_member(self, key: str) -> bytes:
        start, end = self.members[key]
        with open(self.path, "rb") as file:
            return os.pread(file.fileno(), end - start, start)

    def write_skeleton(self, path: Path) -> list[Member]:
        """The document with its tables emptied."""
        members: list[Member] = []
        brackets = b"{}" if self.shape.top_level == "object" else b"[]"
        with open(self.path, "rb") as source, open(path, "wb") as file:
            file.write(brackets[:1])
            for key, (start, end) in self.members.items():
                file.write(f"{', ' if members else ''}{json.dumps(key)}: ".encode())
                written = file.tell()
                if key in self.shape.roles and os.pread(source.fileno(), 1, start) == b"[":
                    file.write(b"[]")
                else:
                    for low in range(start, end, MIB):
                        file.write(os.pread(source.fileno(), min(MIB, end - low), low))
                members.append(Member(key, written, file.tell()))
            file.write(brackets[1:])
        return members


def scan_document(path: Path, name: str, job: Job) -> Document:
    """Check and index the UTF-8 file at `path`, which errors call `name`."""
    with open(path, "rb") as file:
        job = job._replace(keys=job.keys or key_table(_spread_samples(file)))
        walker = _Walker(Cursor(file, job), name, job.shapes)
        try:
            shape, tables = walker.walk()
        except Fault as fault:
            raise SourceError(f"{name}: {walker.place_of(fault)}: {fault.cause}.") from None
    return Document(path, shape, job.keys, walker.members if shape.top_level == "object" else {}, tables)


def key_table(samples: Iterable[bytes]) -> tuple[str, ...]:
    """The keys that packed records name by a number: the commonest in some samples of the text.

    They are chosen before the scan, so that they do not depend on the workers.
    """
    counts = Counter(chain.from_iterable(map(_KEY.findall, samples)))
    repeated = (key.decode(errors="replace") for key, count in counts.most_common() if count > 1)
    common = (key for key in repeated if len(key.encode()) <= 64)
    return tuple(dict.fromkeys([*INDEXED_KEYS, *common]))[:SPELLED_KEY]


def _spread_samples(file: BinaryIO) -> list[bytes]:
    size = os.fstat(file.fileno()).st_size
    return [os.pread(file.fileno(), WINDOW_BYTES, at) for at in range(0, size, max(size // WINDOWS, WINDOW_BYTES))]


class _Walker:
    def __init__(self, cursor: Cursor, name: str, given: tuple[Shape, ...]) -> None:
        self._cursor, self._name, self._given = cursor, name, {shape.top_level: shape for shape in given}
        self._openers: dict[str, bytes] = {}
        self.members: dict[str, tuple[int, int]] = {}
        self._arrays: dict[str, tuple[Role, list[Run]]] = {}  # as each was scanned
        self._first_annotation: list[str] | None = None
        self._key, self._in_lines = "", False  # for error messages

    def walk(self) -> tuple[Shape, dict[str, list[Run]]]:
        cursor = self._cursor
        cursor.at = len(codecs.BOM_UTF8) if cursor.read(3) == codecs.BOM_UTF8 else 0
        opener, start = cursor.peek(), cursor.at
        if whole := self._given.get("lines") or self._given.get("value"):
            return self._items(whole, start) if opener else (whole, {"images": []})
        if not opener:
            raise SourceError(f"{self._name}: the file is empty. Download or write it again.")
        if opener != b"{" and self._looks_like_lines(start):
            return self._items(shapes.LINES, start)  # which refuses the first line, by its number
        if opener not in b"[{":
            raise Fault(start, f"not COCO JSON: the file starts with {self._upcoming()}. {_EXPECTED}")
        if opener == b"[":
            shape = self._given.get("list") or shapes.shape_of_list(cursor.first_keys())
            runs = cursor.elements(Role.ANNOTATIONS if shape == shapes.RESULTS else Role.ITEMS)
            self._require_end()
            return shape, {"annotations" if shape == shapes.RESULTS else "images": runs}
        try:
            shape = self._object()
            if shape.top_level == "object":
                return shape, self._tables(shape)
        except (Fault, SourceError):
            # What is wrong for a document, such as "images" that are file names, is fine in a line.
            if not self._looks_like_lines(start):
                raise
            shape = shapes.LINES
        return self._items(shape, start)

    def _items(self, shape: Shape, start: int) -> tuple[Shape, dict[str, list[Run]]]:
        self._cursor.at, self._key, self._in_lines = start, "", shape == shapes.LINES
        return shape, {"images": self._cursor.elements(Role.ITEMS, in_array=False)}

    def place_of(self, fault: Fault) -> str:
        cursor, place = self._cursor, f"byte {fault.offset:,}"
        if self._in_lines:
            # A line that is cut short shows its fault only on a later line, so name the one on which it starts.
            return f"line {cursor.line_of(fault.offset if fault.record else cursor.at):,} ({place})"
        record = "" if cursor.records is None or fault.record is None else f"[{cursor.records + fault.record}]"
        return f"{place}, in {self._key}{record}" if self._key or record else place

    def _object(self) -> Shape:
        cursor = self._cursor
        cursor.take(b"{")
        closer = cursor.take(b"}") if cursor.peek() == b"}" else b","
        for _ in range(limits.TOP_LEVEL_KEYS):
            if closer == b",":
                self._member()
                closer = cursor.take(b",}")
        if closer == b",":
            raise self._unknown(f"it has more than the limit of {limits.TOP_LEVEL_KEYS:,} top-level keys")
        if cursor.peek() == b"{":
            return shapes.LINES
        self._require_end()
        if shape := self._shape():
            return shape
        raise self._unknown(f"its keys are {shown(list(self.members))}")

    def _member(self) -> None:
        cursor = self._cursor
        cursor.require(b'"', "a key in double quotes, as after a trailing comma")
        start, text = cursor.at, cursor.value()
        if len(text) > _KEY_BYTES:
            raise Fault(start, f"a top-level key is longer than the limit of {_KEY_BYTES:,} bytes. Shorten it")
        key = json.loads(text.decode())
        self._key = key if key.isidentifier() and len(key) < 80 else shown(key)
        cursor.take(b":")
        self._openers[key] = cursor.peek()
        is_array, start = self._openers[key] == b"[", cursor.at
        self._arrays.pop(key, None)  # a repeated key keeps its last value
        if key == "annotations":
            self._first_annotation = cursor.first_keys() if is_array else None
        if is_array:
            self._array(key)
        else:
            cursor.value()
        if key == "categories" and cursor.at - start > limits.RECORD_BYTES:
            raise Fault(start, limits.TOO_LARGE)
        self.members[key], self._key = (start, cursor.at), ""

    def _array(self, key: str) -> None:
        """The keys so far suggest what the array is. If later ones say otherwise, `_tables` scans it again."""
        start = self._cursor.at
        if (likely := self._shape()) and key in likely.roles:
            with suppress(NotARecord):
                self._arrays[key] = likely.roles[key], self._cursor.elements(likely.roles[key])
                return
        self._cursor.at = start
        self._arrays[key] = Role.NONE, self._cursor.elements(Role.NONE)

    def _shape(self) -> Shape | None:
        return self._given.get("object") or shapes.shape_of_object(self._openers, self._first_annotation, self._name)

    def _tables(self, shape: Shape) -> dict[str, list[Run]]:
        tables = {}
        for key, role in shape.roles.items():
            if key not in self.members:
                continue
            self._cursor.at, self._key = self.members[key][0], key
            if key in self._arrays:
                scanned_as, runs = self._arrays[key]
                table = "images" if role in (Role.ITEMS, Role.IMAGES) else "annotations"
                tables[table] = runs if scanned_as == role else self._cursor.elements(role)
            elif self._cursor.read(4) != b"null":
                raise self._unknown(f'"{key}" at byte {self._cursor.at:,} is not a list')
        return tables

    def _looks_like_lines(self, start: int) -> bool:
        """Whether an object follows the first value, or the name says so and the first line could be a record."""
        at, self._cursor.at = self._cursor.at, start
        try:
            named = is_named_as_lines(self._name)
            if named and _SECOND_LINE_OPENS.match(self._cursor.read(MIB)):
                return True
            with suppress(Fault):
                if self._cursor.peek() == b"{" and (text := self._cursor.value()):
                    return self._cursor.peek() == b"{" or (named and b"\n" not in text)
            return False
        finally:
            self._cursor.at = at

    def _require_end(self) -> None:
        if self._cursor.peek():
            line = self._cursor.line_of(self._cursor.at)
            fix = "Make each line an object, not a list" if self._cursor.peek() == b"[" else "Remove it"
            raise Fault(self._cursor.at, f"the stray text {self._upcoming()} follows on line {line:,}. {fix}")

    def _upcoming(self) -> str:
        return shown(self._cursor.read(40).decode(errors="replace"))

    def _unknown(self, reason: str) -> SourceError:
        return SourceError(f"{self._name}: not a COCO file: {reason}. {_EXPECTED}.")
