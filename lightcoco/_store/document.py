"""Writing a document as JSON: a store's own, or one that a tool has made of its parts."""

from __future__ import annotations

import json
from pathlib import Path
from typing import BinaryIO, Callable, Dict, Iterable, Iterator, List, Union, cast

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
    file.writelines(_document_text(members, like))


def write_array(file: BinaryIO, pieces: Pieces) -> None:
    file.writelines(_array_text(pieces))


def is_export_of(path: Path, store: Store) -> bool:
    """Whether exporting the store would write the very bytes that the file has."""
    with open(path, "rb") as file:
        texts = _document_text(members_of(store), store)
        return all(file.read(len(text)) == text for text in texts) and not file.read(1)


def _document_text(members: Members, like: Store) -> Iterator[bytes | memoryview]:
    if like.contents.top_level == "object":
        yield b"{"
        for index, (key, value) in enumerate(members.items()):
            yield b", " * bool(index) + json.dumps(key).encode() + b": "
            yield from [value] if isinstance(value, (bytes, memoryview)) else _array_text(value)
        yield b"}"
        return
    pieces = cast(Pieces, members[like.key_of(like.tables[0])])
    if like.contents.top_level == "list":
        yield from _array_text(pieces)
    else:  # outside a string, a line break is only spacing. Inside one, JSON allows none
        yield from (b"".join(text.translate(None, b"\r\n") + b"\n" for text in texts) for texts in pieces)


def _array_text(pieces: Pieces) -> Iterator[bytes]:
    yield b"["
    for index, texts in enumerate(filter(None, pieces)):
        yield b", " * bool(index)
        yield b", ".join(texts)
    yield b"]"
