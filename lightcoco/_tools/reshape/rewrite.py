"""How every tool writes a dataset: it says which rows stay and which change, and they go to JSON or to a store."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator, List, Sequence

import numpy as np

from lightcoco._base import log
from lightcoco._base.access import Access
from lightcoco._base.errors import LightCocoError
from lightcoco._base.outputs import Outputs, checked_output, naming
from lightcoco._base.paths import STANDARD_STREAM, STORE_SUFFIX, PathLike, absolute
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
from lightcoco._tools.reading import block_slice, marked_records, parsed

Change = Callable[[Block, np.ndarray, List[Record]], None]  # alters the records of some of a block's rows, in place
_WORKERS = 2  # more would take the whole command past 400 MiB


def checked_dataset(output: PathLike) -> Path:
    return checked_output(output, (".json", ".jsonl", STORE_SUFFIX))


def folder_for_copies(target: Path) -> Path:
    return Path(tempfile.gettempdir()) if str(target) == STANDARD_STREAM else target.parent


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
        self.keep["annotations"] &= self.store.marks(lambda each: block_slice(each, "images", records)[each.owners()])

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
        copy = block.image_texts if table == "images" else block.annotation_texts
        if not changed.any():
            return copy(rows)
        texts: list[bytes] = []
        for batch, records in parsed(block, table, rows[changed]):
            for change in self._changes[table]:
                change(block, batch, records)
            texts += map(dumps, records)
        new, old = iter(texts), iter(copy(rows[~changed]))
        return [next(new if is_changed else old) for is_changed in changed.tolist()]

    def document(self) -> Members:
        return {**members_of(self.store, self.texts), **{key: dumps(value) for key, value in self.members.items()}}

    def write(self, writer: DatasetWriter, target: Path, command: str) -> dict[str, Any]:
        categories = self.members.get("categories", self.store.categories)
        return writer.dataset(target, command, [self], self.document(), len(categories))


class DatasetWriter(ExitStack):
    """No output is replaced until all are written. `access` is that of the inputs."""

    def __init__(self, access: Access) -> None:
        super().__init__()
        self._claims = self.enter_context(ExitStack())  # the stores' locks, which outlast the outputs
        self.outputs = self.enter_context(Outputs(access))

    def dataset(
        self, target: Path, command: str, inputs: Sequence[Rewrite], members: Members, categories: int
    ) -> dict[str, Any]:
        """Write `members` in the shape of the first input. Returns the output's path and counts."""
        like, counts = inputs[0].store, {table: sum(each.count(table) for each in inputs) for table in TABLES}
        _check_json_lines(target, like, counts["images"])
        if target.suffix.lower() != STORE_SUFFIX:
            with self.outputs.open(target) as file:
                write_document(file, members, like)
        else:
            made_by = f"`lightcoco {command}` of {', '.join(str(each.store.path) for each in inputs)}"
            with naming(target), scratch_in(target.parent) as scratch:
                source = Source(scratch / f"{target.stem}.json", called=made_by)
                with open(source.path, "wb") as file:
                    write_document(file, members, like)
                options = ConvertOptions(_WORKERS, shapes=(shape_of_store(like),))
                stage_store(source, absolute(target), options, self.outputs, self._claims)
        kind = {"records": "items"} if like.is_items else {}
        return {"path": str(target), **kind, **counts, "categories": categories}


def _check_json_lines(output: Path, like: Store, records: int) -> None:
    """JSON Lines is recognised by having several lines or by its name, so fewer than two records need care."""
    if output.suffix.lower() == ".jsonl" and not like.is_items:
        raise LightCocoError(f"{output}: an output has its input's shape, not JSON Lines. End the name in .json.")
    if like.contents.top_level not in ("lines", "value"):
        return
    if not records and output.suffix.lower() == STORE_SUFFIX:
        raise LightCocoError(f"{output}: no record is left for it, and a store of JSON Lines needs one. Keep more.")
    if records == 1 and like.suffix == ".jsonl" and output.suffix.lower() == ".json":
        log.warn(f"{output} has one line. To open it as JSON Lines, end its name in .jsonl.")
