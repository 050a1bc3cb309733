"""What the first pass has found in a file."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

from lightcoco._convert import limits
from lightcoco._convert.scan.runs import Run
from lightcoco._convert.shapes import Shape
from lightcoco._store.manifest import Member


class Document(NamedTuple):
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
                    for low in range(start, end, limits.MIB):
                        file.write(os.pread(source.fileno(), min(limits.MIB, end - low), low))
                members.append(Member(key, written, file.tell()))
            file.write(brackets[1:])
        return members
