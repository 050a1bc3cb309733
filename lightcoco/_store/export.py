"""Writing a store's document back as JSON."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO, Callable, Iterable

from lightcoco._base import files
from lightcoco._base.errors import LightCocoError
from lightcoco._store.manifest import TABLES
from lightcoco._store.orders import texts_in_file_order
from lightcoco._store.reader import Store


def export_store(store: Store, output: Path) -> None:
    if store.path.resolve() in (output.resolve().parent, output.resolve().parent.parent):
        raise LightCocoError(f"{output}: this is inside the store. Choose another output.")
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise LightCocoError(f"{output}: name a file in a folder that exists.")
    is_stream = output.exists() and not output.is_file()  # such as a pipe, which a rename would replace
    with open(output, "wb") if is_stream else files.replacing(output.resolve()) as file:
        write_document(store, file, lambda table: texts_in_file_order(store, table))


def write_document(store: Store, file: BinaryIO, records: Callable[[str], Iterable[list[bytes]]]) -> None:
    """The skeleton, with each table filled from `records(table)`."""
    if store.contents.top_level == "list":
        write_array(file, records("annotations"))
        return
    skeleton, done = store.skeleton.mapping, 0
    for member in store.contents.members:
        if member.key in TABLES and getattr(store.contents, member.key) is not None:
            file.write(skeleton[done : member.start])
            write_array(file, records(member.key))
            done = member.end
    file.write(skeleton[done:])


def write_array(file: BinaryIO, pieces: Iterable[list[bytes]]) -> None:
    file.write(b"[")
    separator = b""
    for texts in filter(None, pieces):
        file.write(separator)
        file.write(b", ".join(texts))
        separator = b", "
    file.write(b"]")
