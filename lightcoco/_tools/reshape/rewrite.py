"""How every tool writes a dataset: it says which rows stay and which change, and they go to JSON or to a store."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator, List, NamedTuple

import numpy as np

from lightcoco._base import log
from lightcoco._base.access import Access
from lightcoco._base.errors import LightCocoError
from lightcoco._base.findings import Tally
from lightcoco._base.outputs import Outputs, naming
from lightcoco._base.paths import STORE_SUFFIX, absolute
from lightcoco._base.scratch import scratch_in
from lightcoco._convert.convert import stage_store
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.shapes import shape_of_store
from lightcoco._convert.sources.file import Source
from lightcoco._kernel import dumps
from lightcoco._store.block import Block, Record
from lightcoco._store.document import Members, Pieces, members_of, write_document
from lightcoco._store.manifest import TABLES
from lightcoco._store.orders import texts_in_file_order
from lightcoco._store.reader import Store

Change = Callable[[Block, np.ndarray, List[Record]], None]  # alters the records of some of a block's rows, in place

_COPY = {"images": Block.image_texts, "annotations": Block.annotation_texts}
_PARSE = {"images": Block.images_at, "annotations": Block.annotations_at}
_BATCH = 128  # records parsed at once; with more, the garbage collector keeps walking through them


SUFFIXES = (".json", ".jsonl", STORE_SUFFIX)
_WORKERS = 2  # more would take the whole command past 400 MiB


def parsed(block: Block, table: str, rows: np.ndarray) -> Iterator[tuple[np.ndarray, list[Record]]]:
    """Some of a block's rows with their records, a batch at a time."""
    for low in range(0, len(rows), _BATCH):
        batch = rows[low : low + _BATCH]
        yield batch, _PARSE[table](block, batch)


def each_parsed(block: Block, table: str, rows: np.ndarray | None = None) -> Iterator[Record]:
    for _, records in parsed(block, table, np.arange(block.table(table).count) if rows is None else rows):
        yield from records


def marked_batches(store: Store, table: str, marks: np.ndarray) -> Iterator[tuple[Block, np.ndarray, list[Record]]]:
    """The marked rows of a whole table, as a `Change` takes them."""
    for block in store.scan():
        for rows, records in parsed(block, table, np.flatnonzero(block_slice(block, table, marks))):
            yield block, rows, records


def marked_records(store: Store, table: str, marks: np.ndarray) -> Iterator[Record]:
    return (record for _, _, records in marked_batches(store, table, marks) for record in records)


def marked_tally(store: Store, table: str, field: str, marks: np.ndarray) -> Tally:
    return store.tally(table, field, lambda block: block_slice(block, table, marks))


def block_slice(block: Block, table: str, marks: np.ndarray) -> np.ndarray:
    """Of an array with a value for each row of a table, the view that covers this block's rows."""
    columns = block.table(table)
    return marks[columns.start : columns.start + columns.count]


def records_with(store: Store, annotations: np.ndarray) -> np.ndarray:
    """Which records have one of the marked annotations."""
    return store.marks(lambda block: block.sums(block_slice(block, "annotations", annotations)) > 0)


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
        self.keep["annotations"] &= self.store.marks(
            lambda block: block_slice(block, "images", records)[block.owners()]
        )

    def change(self, table: str, change: Change, marks: np.ndarray | bool = True) -> None:
        """Have the marked rows parsed and passed to `change`. It also gets the rows that other changes marked."""
        self._changed[table] |= marks
        self._changes[table].append(change)

    def change_each(self, table: str, change: Callable[[Record], object], marks: np.ndarray | bool = True) -> None:
        def change_all(block: Block, rows: np.ndarray, records: list[Record]) -> None:
            for record in records:
                change(record)

        self.change(table, change_all, marks)

    def kept(self, table: str) -> Iterator[Record]:
        """The records that stay, without their changes."""
        return marked_records(self.store, table, self.keep[table])

    def count(self, table: str) -> int:
        return int(np.count_nonzero(self.keep[table]))

    def texts(self, table: str) -> Pieces:
        return texts_in_file_order(self.store, table, partial(self.read, table), self.keep[table])

    def read(self, table: str, block: Block, rows: np.ndarray) -> list[bytes]:
        changed = block_slice(block, table, self._changed[table])[rows]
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

    def write(self, writer: DatasetWriter, target: Path, command: str) -> dict[str, Any]:
        """Returns the output's path and counts."""
        check_json_lines(target, self.store, self.count("images"))
        writer.dataset(target, self.document(), self.store, f"`lightcoco {command}` of {self.store.path}")
        return {
            "path": str(target),
            **({"records": "items"} if self.store.is_items else {}),
            **{table: self.count(table) for table in TABLES},
            "categories": len(self.members.get("categories", self.store.categories)),
        }


class DatasetWriter(NamedTuple):
    outputs: Outputs
    claims: ExitStack

    def dataset(self, output: Path, members: Members, like: Store, made_by: str) -> None:
        if output.suffix.lower() == ".jsonl" and not like.is_items:
            raise LightCocoError(f"{output}: an output has its input's shape, not JSON Lines. End the name in .json.")
        if output.suffix.lower() != STORE_SUFFIX:
            with self.outputs.open(output) as file:
                write_document(file, members, like)
            return
        with naming(output), scratch_in(output.parent) as scratch:
            source = _TemporarySource(scratch / f"{output.stem}.json", made_by)
            with open(source.path, "wb") as file:
                write_document(file, members, like)
            options = ConvertOptions(_WORKERS, shapes=(shape_of_store(like),))
            stage_store(source, absolute(output), options, self.outputs, self.claims)


@contextmanager
def writing(access: Access) -> Iterator[DatasetWriter]:
    """No output is replaced until all are written. `access` is that of the inputs."""
    with ExitStack() as claims, Outputs(access) as outputs:
        yield DatasetWriter(outputs, claims)


def check_json_lines(output: Path, like: Store, records: int) -> None:
    """JSON Lines is recognised by having several lines or by its name, so fewer than two records need care."""
    if like.contents.top_level not in ("lines", "value"):
        return
    if not records and output.suffix.lower() == STORE_SUFFIX:
        raise LightCocoError(f"{output}: no record is left for it, and a store of JSON Lines needs one. Keep more.")
    if records == 1 and like.suffix == ".jsonl" and output.suffix.lower() == ".json":
        log.warn(f"{output} has one line. To open it as JSON Lines, end its name in .jsonl.")


class _TemporarySource(Source):
    """A file that is gone once it is converted, so the manifest says what made the store instead."""

    def __init__(self, path: Path, made_by: str) -> None:
        super().__init__(path)
        self._made_by = made_by

    @property
    def absolute_name(self) -> str:
        return self._made_by
