"""An open store: one generation, mapped."""

from __future__ import annotations

import json
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, List

import numpy as np

from lightcoco._base import log
from lightcoco._base.access import Access
from lightcoco._base.errors import StoreError
from lightcoco._base.findings import EXAMPLES, Tally
from lightcoco._base.lazy import cached_property
from lightcoco._base.paths import STORE_SUFFIX, is_in_cache, make_cache, unasked_folder
from lightcoco._base.scratch import scratch_in
from lightcoco._store.batch import Columns, MappedFile
from lightcoco._store.block import Block, Record
from lightcoco._store.cache import Cache
from lightcoco._store.ids import INT64, identity
from lightcoco._store.lifetime import Hold, hold, note_if_unseen
from lightcoco._store.manifest import (
    CONTENTS,
    FIELD_NAMES,
    TABLES,
    Contents,
    Manifest,
    Table,
    damaged,
    encode,
    generation_name,
    read_contents,
    read_manifest,
)
from lightcoco._store.payloads import Choice
from lightcoco._store.traits import Trait

Selector = Callable[[Block], np.ndarray]  # marks some rows of one of a block's tables
Reader = Callable[[Block, np.ndarray], List[Any]]  # gives a value for each of those rows

_LEAST, _MOST = INT64[0], INT64[-1]
_NO_TABLE = Table(count=0, fields={}, flags=0, in_file_order=True)


class Store:
    """Records and annotations are addressed by row: their place in the store, counted across blocks.

    A position, by contrast, is a place in the source file's array.
    A store pickles as its generation's folder. The generation stays on disk while this object lives.
    """

    _hold: Hold | None = None

    def __init__(
        self, folder: Path, contents: Contents, leaves_no_trace: bool = False, is_staged: bool = False
    ) -> None:
        """With `leaves_no_trace`, nothing is written in `folder`. Files that are staged are new, and not checked."""
        self.folder, self.contents, self._leaves_no_trace = folder, contents, leaves_no_trace
        # For the `Outputs` that are made from it. An entry of the cache directory may be more private than its source.
        self.access = Access.of([folder] if is_in_cache(folder) else [folder.parent, folder])
        self.cache = Cache(folder, self.access, leaves_no_trace)
        checks = None if is_staged else self.cache
        self._files = {file.name: MappedFile(folder, file, checks) for file in contents.files()}
        self.images = contents.images or _NO_TABLE
        self.annotations = contents.annotations or _NO_TABLE
        self.skeleton = self._files[contents.skeleton.name]
        self.blocks: list[Block] = []
        self.record_count = annotation_count = 0
        for shard in contents.shards:
            records, annotations = self._files[shard.records.name], self._files[shard.annotations.name]
            for index, counts in enumerate(zip(shard.record_counts, shard.annotation_counts)):
                record_columns = Columns(records, index, self.record_count, counts[0])
                annotation_columns = Columns(annotations, index, annotation_count, counts[1])
                self.blocks.append(Block(record_columns, annotation_columns, contents))
                self.record_count += counts[0]
                annotation_count += counts[1]
        self._record_starts = [block.records.start for block in self.blocks]
        self.annotation_starts = [block.annotations.start for block in self.blocks]
        self._first_keys = [key for shard in contents.shards for key in shard.first_keys]

    @classmethod
    def open(cls, path: Path, leaves_no_trace: bool = False) -> Store:
        """The current generation of the store at `path`."""
        manifest = read_manifest(path := path.absolute())
        try:
            store = cls.open_generation(path / manifest.generation, leaves_no_trace)
        except StoreError:
            if read_manifest(path) == manifest:
                raise
            return cls.open(path, leaves_no_trace)  # it was converted again just now
        store.manifest = manifest
        return store

    @classmethod
    def open_generation(cls, folder: Path, leaves_no_trace: bool = False) -> Store:
        held = hold(folder / CONTENTS)
        store = cls(folder, read_contents(folder), leaves_no_trace)
        store._hold = held
        if not leaves_no_trace:
            note_if_unseen(folder)
        return store

    @classmethod
    def open_later(cls, folder: str, leaves_no_trace: bool = False) -> Store:
        """Map the store on first use. A DataLoader reports an error there; one in unpickling kills its worker."""
        store = object.__new__(cls)
        store.folder, store._leaves_no_trace, store._hold = Path(folder), leaves_no_trace, hold(Path(folder, CONTENTS))
        return store

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if "contents" not in vars(self) and not name.startswith("__"):
                vars(self).update(vars(Store.open_generation(self.folder, self._leaves_no_trace)))
            return object.__getattribute__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._hold:
            self._hold.until_exit()  # the pickle may be for a worker that starts after this object has gone
        folder = self.folder
        if "contents" in vars(self) and not all(file.path.exists() for file in self._files.values()):
            with suppress(OSError):
                folder = self._restored()
        return Store.open_later, (str(folder), self._leaves_no_trace)

    def _restored(self) -> Path:
        """A copy of the files that this process still maps, for its workers after the store was deleted."""
        name = generation_name(description := encode(self.contents))
        folder = make_cache(unasked_folder().name) / f"restored-{name[2:]}{STORE_SUFFIX}" / name
        if not folder.exists():
            log.warn(f"{self.path} was deleted while in use. It is written to {folder.parent} for new workers.")
            folder.parent.mkdir(exist_ok=True)
            with scratch_in(folder.parent) as scratch, suppress(OSError):  # another rank may be quicker
                for file_name, file in self._files.items():
                    (scratch / file_name).write_bytes(file.unchecked.pages)
                    file.release()
                (scratch / CONTENTS).write_bytes(description)
                scratch.rename(folder)
        if held := hold(folder / CONTENTS):
            held.until_exit()
        return folder if held else self.folder

    def check(self) -> None:
        """Check all files against their checksums now, and not each on its first use."""
        for file in self._files.values():
            _ = file.mapping

    def __deepcopy__(self, memo: dict[int, Any]) -> Store:
        return self

    @cached_property
    def manifest(self) -> Manifest:
        """The one that named this generation, if `open` gave the store. Otherwise the present one."""
        return read_manifest(self.folder.parent)

    @property
    def tables(self) -> list[str]:
        """Those of "images" and "annotations" that the document has, even if empty."""
        return [name for name in TABLES if getattr(self.contents, name) is not None]

    def table(self, name: str) -> Table:
        return self.annotations if name == "annotations" else self.images

    @property
    def is_results(self) -> bool:
        """Whether the document is a bare list of annotations."""
        return self.contents.top_level == "list" and not self.is_items

    @property
    def is_items(self) -> bool:
        """Whether each record is whole in itself, as in JSON Lines. They are the "images" table, and have no ids."""
        return self.contents.kind == "items"

    @property
    def suffix(self) -> str:
        """What a file of this shape is called."""
        return ".jsonl" if self.contents.top_level == "lines" else ".json"

    def key_of(self, table: str) -> str:
        """The top-level key whose array the table is, such as "videos" for "images"."""
        return self.contents.images_key if table == "images" else table

    @property
    def owner_field(self) -> str:
        """The key by which an annotation refers to its image, or video."""
        return self.contents.owner_field

    def choice(self, only: tuple[str, ...] | None = None, without: tuple[str, ...] = ()) -> Choice:
        """For `Block.read`: the keys of annotations to keep, in that order, or else those to leave out."""
        return Choice.of(self.contents, only, without)

    def may_have(self, trait: Trait) -> bool:
        """False if no row has the trait. It costs nothing, unlike a scan."""
        return self.table(trait.table).flags & trait.any_of != 0

    def may_have_field(self, table: str, key: str) -> bool:
        """A table lists only so many of its keys."""
        return key in self.table(table).fields or len(self.table(table).fields) >= FIELD_NAMES

    def marks(self, select: Selector) -> np.ndarray:
        """What `select` says of every row of its table."""
        return np.concatenate([np.empty(0, bool), *map(select, self.scan())])

    def tally(self, table: str, field: str, select: Selector) -> Tally:
        """How many rows `select` marks, with the value that the first in the file have for `field`."""
        tally, read = Tally(), Block.annotation if table == "annotations" else Block.image
        for block in self.scan():
            (rows,) = np.nonzero(select(block))
            positions = block.table(table)["position"][rows]
            firsts = [at for at in np.argsort(positions)[:EXAMPLES] if tally.wants(positions[at])]
            for at in firsts:
                tally.note(self.key_of(table), int(positions[at]), read(block, int(rows[at])), field)
            tally.count += len(rows) - len(firsts)
        return tally

    def tally_of(self, trait: Trait, among: Selector | None = None) -> Tally:
        if not self.may_have(trait):
            return Tally()
        return self.tally(trait.table, trait.field, lambda block: trait(block) & (among(block) if among else True))

    def gather(self, table: str, read: Reader, rows: np.ndarray, releases: bool = False) -> list[Any]:
        """What `read` gives for each of a table's rows. Each block is visited once, and may then be released."""
        values: list[Any] = [None] * len(rows)
        for block, local, places in self.by_block(rows, table):
            for place, value in zip(places.tolist(), read(block, local)):
                values[place] = value
            if releases:
                block.release()
        return values

    @cached_property
    def path(self) -> Path:
        """A tool may set it, so that messages call a temporary store by the user's name for the dataset."""
        return self.folder.parent

    @property
    def size(self) -> int:
        return sum(file.size for file in self.contents.files())

    def locate(self, row: int) -> tuple[Block, int]:
        """The block of a record, and its row there."""
        index = bisect_right(self._record_starts, row) - 1
        return self.blocks[index], row - self._record_starts[index]

    def locate_annotation(self, row: int) -> tuple[Block, int]:
        index = bisect_right(self.annotation_starts, row) - 1
        return self.blocks[index], row - self.annotation_starts[index]

    def find(self, image_id: object) -> tuple[Block, int] | None:
        """The record that holds an id's annotations: its last image, or its orphans."""
        pair = (image_id, 0) if type(image_id) is int and _LEAST <= image_id <= _MOST else identity(image_id)
        if pair is None or not self.blocks:
            return None
        block = self.blocks[bisect_right(self._first_keys, pair[0], 1) - 1]
        row = block.find(pair)
        return None if row is None else (block, row)

    def image_row(self, image_id: object) -> int | None:
        found = self.find(image_id)
        return found[0].records.start + found[1] if found and found[0].has_image(found[1]) else None

    def scan(self) -> Iterator[Block]:
        """Every block, without keeping the ones that are done resident."""
        for block in self.blocks:
            yield block
            block.release()

    def by_block(self, rows: np.ndarray, table: str) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
        """Visit rows of a table in storage order, as (block, rows there, their indices in `rows`)."""
        starts = self.annotation_starts if table == "annotations" else self._record_starts
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        cuts = [*np.searchsorted(ascending, starts).tolist(), len(rows)]
        for block, start, low, high in zip(self.blocks, starts, cuts, cuts[1:]):
            if low < high:
                yield block, ascending[low:high] - start, order[low:high]

    @property
    def member_keys(self) -> list[str]:
        """The document's top-level keys, in order."""
        return [member.key for member in self.contents.members]

    def member_text(self, key: str) -> memoryview:
        """The JSON of a top-level value. A table's is empty."""
        member = self.contents.members[self.member_keys.index(key)]
        return memoryview(self.skeleton.mapping).cast("B")[member.start : member.end]

    def member(self, key: str, default: Any = None) -> Any:
        """A fresh copy of a top-level value other than the two tables."""
        try:
            return json.loads(bytes(self.member_text(key))) if key in self.member_keys else default
        except ValueError as error:
            raise damaged(self.skeleton.path, error) from None

    @cached_property
    def categories(self) -> list[Any]:
        """The `categories` array, which `category_index` points into; empty if the file has none."""
        categories = self.member("categories")
        return categories if isinstance(categories, list) else []

    @cached_property
    def categories_by_id(self) -> dict[Any, Record]:
        return by_id(self.categories)


def usable_categories(entries: Any) -> dict[int, Record]:
    """By index, the entries of a top-level list that a record can refer to. What is no list has none."""
    return {
        index: entry
        for index, entry in enumerate(entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and "id" in entry and identity(entry["id"])
    }


def by_id(entries: Any) -> dict[Any, Record]:
    return {entry["id"]: entry for entry in usable_categories(entries).values()}
