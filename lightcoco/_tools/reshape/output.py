"""Writing a new dataset, as JSON or as a store."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any, BinaryIO, Dict, Iterable, List, Union

from lightcoco._base import files
from lightcoco._base.paths import STORE_SUFFIX
from lightcoco._convert import limits
from lightcoco._convert.api import Options, ensure_store
from lightcoco._convert.pool import INLINE_BYTES, default_workers
from lightcoco._convert.sources.file import Source
from lightcoco._store.export import write_array
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store

SUFFIXES = (".json", STORE_SUFFIX)
_WORKERS = 2  # more would take the whole command past 400 MiB

Pieces = Iterable[List[bytes]]
Members = Dict[str, Union[bytes, memoryview, Pieces]]  # each top-level value as JSON, or as its elements' JSON


def member_texts(store: Store) -> dict[str, memoryview]:
    """The JSON of each top-level value. The two tables are empty."""
    skeleton = memoryview(store.skeleton.mapping).cast("B")
    return {member.key: skeleton[member.start : member.end] for member in store.contents.members}


def tables_of(store: Store) -> list[str]:
    return [table for table in TABLES if getattr(store.contents, table) is not None]


def encoded(value: Any) -> bytes:
    return json.dumps(value).encode()


def write_dataset(output: Path, members: Members, top_level: str, made_by: str) -> None:
    if output.suffix.lower() != STORE_SUFFIX:
        with files.replacing(output) as file:
            _write_document(file, members, top_level)
        return
    with tempfile.TemporaryDirectory(prefix=".lightcoco-", dir=output.parent) as scratch:
        source = _Scratch(Path(scratch, f"{output.stem}.json"), made_by)
        with open(source.path, "wb") as file:
            _write_document(file, members, top_level)
        workers = min(default_workers(), _WORKERS) if source.size() >= INLINE_BYTES else None
        # Smaller blocks than a plain conversion's leave room for what this process holds.
        chunk, block, shard = limits.Sizes.for_source(source.size())
        ensure_store(source, output, Options(workers, force=True, sizes=limits.Sizes(chunk, block // 2, shard)))


def _write_document(file: BinaryIO, members: Members, top_level: str) -> None:
    def write(value: bytes | memoryview | Pieces) -> None:
        if isinstance(value, (bytes, memoryview)):
            file.write(value)
        else:
            write_array(file, value)

    if top_level == "list":
        write(members["annotations"])
        return
    file.write(b"{")
    for index, (key, value) in enumerate(members.items()):
        file.write(b", " * bool(index) + encoded(key) + b": ")
        write(value)
    file.write(b"}")


class _Scratch(Source):
    """A file that is gone once it is converted, so the manifest says what made the store instead."""

    def __init__(self, path: Path, made_by: str) -> None:
        super().__init__(path)
        self._made_by = made_by

    @property
    def absolute_name(self) -> str:
        return self._made_by
