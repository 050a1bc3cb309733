"""Writing a document as JSON: a store's own, or one that a tool has made of its parts."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, Callable, Dict, Iterable, List, Union, cast

from lightcoco._store.orders import texts_in_file_order
from lightcoco._store.reader import Store

Pieces = Iterable[List[bytes]]  # an array, as batches of its elements' JSON
Members = Dict[str, Union[bytes, memoryview, Pieces]]  # each top-level value, as its JSON or as pieces


def members_of(store: Store, records: Callable[[str], Pieces] | None = None) -> Members:
    """The store's top-level values, with each table filled from `records(table)`, or else whole."""
    members: Members = {key: store.member_text(key) for key in store.member_keys}
    for table in store.tables:
        members[store.key_of(table)] = records(table) if records else texts_in_file_order(store, table)
    return members


def write_document(file: BinaryIO, members: Members, like: Store) -> None:
    """Write `members` in the shape that `like`'s source had."""

    def write(value: bytes | memoryview | Pieces) -> None:
        if isinstance(value, (bytes, memoryview)):
            file.write(value)
        else:
            write_array(file, value)

    if like.contents.top_level != "object":
        pieces = cast(Pieces, members[like.key_of(like.tables[0])])
        if like.contents.top_level == "list":
            write_array(file, pieces)
            return
        for texts in filter(None, pieces):
            # Outside a string, a line break is only spacing. Inside one, JSON allows none.
            file.write(b"".join(text.translate(None, b"\r\n") + b"\n" for text in texts))
        return
    file.write(b"{")
    for index, (key, value) in enumerate(members.items()):
        file.write(b", " * bool(index) + json.dumps(key).encode() + b": ")
        write(value)
    file.write(b"}")


def is_export_of(path: Path, store: Store) -> bool:
    """Whether exporting the store would write the very bytes that the file has."""

    class Differs(Exception):
        pass

    def compare(data: bytes) -> None:
        if file.read(len(data)) != data:
            raise Differs

    with open(path, "rb") as file, suppress(Differs):
        write_document(cast(BinaryIO, SimpleNamespace(write=compare)), members_of(store), store)
        return not file.read(1)
    return False


def write_array(file: BinaryIO, pieces: Pieces) -> None:
    file.write(b"[")
    separator = b""
    for texts in filter(None, pieces):
        file.write(separator)
        file.write(b", ".join(texts))
        separator = b", "
    file.write(b"]")
