"""How every tool streams a dataset: it says which rows stay and which change, and they are written in file order."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator, List

import numpy as np

from lightcoco._kernel import dumps
from lightcoco._store.block import Block, Record
from lightcoco._store.document import Members, Pieces, members_of
from lightcoco._store.manifest import TABLES
from lightcoco._store.orders import texts_in_file_order
from lightcoco._store.reader import Store
from lightcoco._tools.reshape.output import Writer, check_lines

Change = Callable[[Block, np.ndarray, List[Record]], None]  # alters the records of some of a block's rows, in place

_COPY = {"images": Block.image_texts, "annotations": Block.annotation_texts}
_PARSE = {"images": Block.images_at, "annotations": Block.annotations_at}
_BATCH = 128  # records parsed at once; with more, the garbage collector keeps walking through them


def parsed(block: Block, table: str, rows: np.ndarray) -> Iterator[tuple[np.ndarray, list[Record]]]:
    """Some of a block's rows with their records, a batch at a time."""
    for low in range(0, len(rows), _BATCH):
        batch = rows[low : low + _BATCH]
        yield batch, _PARSE[table](block, batch)


def each_parsed(block: Block, table: str, rows: np.ndarray | None = None) -> Iterator[Record]:
    for _, records in parsed(block, table, np.arange(block.table(table).count) if rows is None else rows):
        yield from records


def within(block: Block, table: str, marks: np.ndarray) -> np.ndarray:
    """A block's part of what marks a whole table."""
    columns = block.table(table)
    return marks[columns.start : columns.start + columns.count]


def owning(store: Store, annotations: np.ndarray) -> np.ndarray:
    """Which records have one of the marked annotations."""
    return store.marks(lambda block: block.sums(within(block, "annotations", annotations)) > 0)


class Rewrite:
    """A dataset with rows left out or changed. It holds two bytes for each row, and parses only those that change."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.keep = {"images": store.marks(Block.is_image), "annotations": np.ones(store.annotations.count, bool)}
        self.table_keys = list(map(store.key_of, TABLES))
        self.members: dict[str, Any] = {}  # the top-level values that are replaced
        self._changed = {table: np.zeros(len(marks), bool) for table, marks in self.keep.items()}
        self._changes: dict[str, list[Change]] = {table: [] for table in TABLES}

    def keep_records(self, records: np.ndarray) -> None:
        """Leave out the records that are not marked: their images, and their annotations."""
        self.keep["images"] &= records
        self.keep["annotations"] &= self.store.marks(lambda block: within(block, "images", records)[block.owners()])

    def change(self, table: str, change: Change, marks: np.ndarray | bool = True) -> None:
        """`change` gets the marked rows, and also those that another change marks."""
        self._changed[table] |= marks
        self._changes[table].append(change)

    def change_each(self, table: str, change: Callable[[Record], object], marks: np.ndarray | bool = True) -> None:
        def change_all(block: Block, rows: np.ndarray, records: list[Record]) -> None:
            for record in records:
                change(record)

        self.change(table, change_all, marks)

    def count(self, table: str) -> int:
        return int(np.count_nonzero(self.keep[table]))

    def texts(self, table: str) -> Pieces:
        return texts_in_file_order(self.store, table, partial(self.read, table), self.keep[table])

    def read(self, table: str, block: Block, rows: np.ndarray) -> list[bytes]:
        changed = within(block, table, self._changed[table])[rows]
        if not changed.any():
            return _COPY[table](block, rows)
        texts: list[bytes] = []
        for batch, records in parsed(block, table, rows[changed]):
            for change in self._changes[table]:
                change(block, batch, records)
            texts += map(dumps, records)
        new, old = iter(texts), iter(_COPY[table](block, rows[~changed]))
        return [next(new if is_changed else old) for is_changed in changed.tolist()]

    def document(self) -> Members:
        return {**members_of(self.store, self.texts), **{key: dumps(value) for key, value in self.members.items()}}

    def write(self, writer: Writer, target: Path, command: str) -> dict[str, Any]:
        """Returns the output's path and counts."""
        check_lines(target, self.store, self.count("images"))
        writer.dataset(target, self.document(), self.store, f"`lightcoco {command}` of {self.store.path}")
        return {
            "path": str(target),
            **({"records": "items"} if self.store.is_items else {}),
            **{table: self.count(table) for table in TABLES},
            "categories": len(self.members.get("categories", self.store.categories)),
        }
