"""An open store: one generation, mapped."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._store import flags
from lightcoco._store.block import Block, Columns, MappedFile, Record
from lightcoco._store.ids import identity
from lightcoco._store.manifest import Contents, Table, damaged, read_contents, read_manifest

_NO_TABLE = Table(count=0, fields={}, flags=0, in_file_order=True)


class Store:
    """Records and annotations are addressed by row: their place in the store, counted across blocks.

    A position, by contrast, is a place in the source file's array.
    """

    def __init__(self, folder: Path, contents: Contents) -> None:
        self.folder, self.contents = folder, contents
        self.images = contents.images or _NO_TABLE
        self.annotations = contents.annotations or _NO_TABLE
        self.skeleton = MappedFile(folder, contents.skeleton)
        self.blocks: list[Block] = []
        self.record_count = annotation_count = 0
        for shard in contents.shards:
            records, annotations = MappedFile(folder, shard.records), MappedFile(folder, shard.annotations)
            for index, counts in enumerate(zip(shard.record_counts, shard.annotation_counts)):
                self.blocks.append(
                    Block(
                        Columns(records, index, self.record_count, counts[0]),
                        Columns(annotations, index, annotation_count, counts[1]),
                        compressed=contents.compression == "zstd",
                    )
                )
                self.record_count += counts[0]
                annotation_count += counts[1]
        self._record_starts = [block.records.start for block in self.blocks]
        self.annotation_starts = [block.annotations.start for block in self.blocks]
        self._first_keys = [key for shard in contents.shards for key in shard.first_keys]

    @classmethod
    def open(cls, path: Path) -> Store:
        """The current generation of the store at `path`."""
        path = path.absolute()
        return cls.open_generation(path / read_manifest(path).generation)

    @classmethod
    def open_generation(cls, folder: Path) -> Store:
        return cls(folder, read_contents(folder))

    @property
    def path(self) -> Path:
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
        pair = identity(image_id)
        if pair is None or not self.blocks:
            return None
        block = self.blocks[max(bisect_right(self._first_keys, pair[0]) - 1, 0)]
        keys, bits = block.records["key"].data, block.records["flags"].data
        row = bisect_left(keys, pair[0])
        while row < len(keys) and keys[row] == pair[0]:
            if not bits[row] & (flags.SUPERSEDED | flags.NO_ID):
                found = identity(self.image_id(block, row)) if bits[row] & flags.HASHED_ID else (keys[row], 0)
                if found == pair:
                    return block, row
            row += 1
        return None

    @staticmethod
    def image_id(block: Block, row: int) -> Any:
        """A record's id as the file spells it; None if it has none."""
        bits = block.records["flags"][row]
        if not bits & flags.ID_NOT_INT:
            return int(block.records["key"][row])
        if bits & flags.NO_IMAGE:
            return block.annotation(block.span(row).start).get("image_id")
        return block.image(row).get("id")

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

    def member(self, key: str, default: Any = None) -> Any:
        """A fresh copy of a top-level value other than the two tables."""
        for member in self.contents.members:
            if member.key == key:
                try:
                    return json.loads(self.skeleton.mapping[member.start : member.end].to_pybytes())
                except ValueError as error:
                    raise damaged(self.skeleton.path, error) from None
        return default

    @cached_property
    def categories(self) -> list[Any]:
        """The `categories` array, which `category_index` points into; empty if the file has none."""
        categories = self.member("categories")
        return categories if isinstance(categories, list) else []

    @cached_property
    def categories_by_id(self) -> dict[Any, Record]:
        return {self.categories[index]["id"]: self.categories[index] for index in usable_categories(self.categories)}


def usable_categories(categories: list[Any]) -> list[int]:
    """The indices of the categories that an annotation can refer to."""
    return [
        index
        for index, category in enumerate(categories)
        if isinstance(category, dict) and "id" in category and identity(category["id"])
    ]
