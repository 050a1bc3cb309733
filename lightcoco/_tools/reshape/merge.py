"""One dataset made of several."""

from __future__ import annotations

import os
from itertools import chain
from typing import Any, BinaryIO, Iterable, Iterator, NamedTuple

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._base.outputs import checked_output
from lightcoco._base.paths import STANDARD_STREAM, PathLike
from lightcoco._base.urls import without_secrets
from lightcoco._convert.guard import refuse_overwrite
from lightcoco._convert.places.outputs import uploads
from lightcoco._open import open_store
from lightcoco._store.block import Block, Record
from lightcoco._store.document import Members, write_array
from lightcoco._store.manifest import TABLES
from lightcoco._store.orders import texts_in_file_order
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.reshape.members import join_categories, join_members
from lightcoco._tools.reshape.output import SUFFIXES, encoded, writing
from lightcoco._tools.reshape.renumber import Renumbering, renumberings

_LVIS_CATEGORY_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")


@uploads("output")
def merge(paths: Iterable[PathLike], output: PathLike) -> dict[str, Any]:
    """Join datasets, and return the output's path, its counts, and how many ids changed.

    Categories are matched by name. An id that an earlier input has taken is replaced, and every change is saved beside
    the output, in `NAME.mapping.json`.

    Args:
        paths: Stores or annotation files.
        output: A name that ends in `.json` or `.lightcoco`.
    """
    names = [] if isinstance(paths, (str, os.PathLike)) else list(paths)
    if not names:
        raise LightCocoError("give the datasets to merge as a list.")
    if output == STANDARD_STREAM:
        raise LightCocoError("merge also writes the changed ids, beside its output. Name a file in place of -.")
    target = checked_output(output, SUFFIXES)
    mapping = checked_output(target.with_suffix(".mapping.json"), SUFFIXES)
    stores = [open_store(name) for name in names]
    for name, store in zip(names, stores):
        refuse_overwrite(target, name, store)
        refuse_overwrite(mapping, name, store)
        if store.is_results != stores[0].is_results:
            raise LightCocoError(
                f"{without_secrets(names[0])} and {without_secrets(name)}: only one is a list of results. "
                "Merge files of one kind."
            )
    categories, category_changes = join_categories(stores)
    joined, displaced = join_members(stores)
    ids = [renumberings(stores, table) for table in TABLES]
    inputs = [_Input(*parts) for parts in zip(map(without_secrets, names), stores, *ids, category_changes, displaced)]

    members: Members = {**joined}
    if categories:
        members["categories"] = encoded(categories)
    for table in {table for store in stores for table in store.tables}:
        members[table] = chain.from_iterable([each.texts(table) for each in inputs])
    made_by = f"`lightcoco merge` of {', '.join(str(store.path) for store in stores)}"
    with writing() as writer:
        writer.dataset(target, members, stores[0], made_by)
        with writer.outputs.open(mapping) as file:
            _write_mapping(file, inputs)
    return {
        "path": str(target),
        **{table: sum(store.table(table).count for store in stores) for table in TABLES},
        "categories": len(categories),
        "mapping": str(mapping),
        "renumbered": {
            **{table: sum(len(getattr(each, table).keys) for each in inputs) for table in TABLES},
            "categories": sum(map(len, category_changes)),
        },
    }


class _Input(NamedTuple):
    """A dataset, and what changes in it. A record in which nothing changes keeps its bytes."""

    name: str
    store: Store
    images: Renumbering
    annotations: Renumbering
    categories: dict[Any, Any]
    displaced: dict[str, Any]

    def texts(self, table: str) -> Iterator[list[bytes]]:
        return texts_in_file_order(
            self.store, table, self._read_images if table == "images" else self._read_annotations
        )

    def _read_images(self, block: Block, rows: np.ndarray) -> list[bytes]:
        result, ranks = block.image_texts(rows), self.images.ranks(block, rows)
        lists = [key for key in _LVIS_CATEGORY_LISTS if self.categories and key in self.store.images.fields]
        (changed,) = np.nonzero((ranks >= 0) | bool(lists))
        for at, rank, image in zip(changed.tolist(), ranks[changed].tolist(), block.images_at(rows[changed])):
            if rank >= 0:
                image["id"] = self.images.new_id(image["id"], rank)
            for key in lists:
                if isinstance(image.get(key), list):
                    image[key] = list(map(self._category, image[key]))
            result[at] = encoded(image)
        return result

    def _read_annotations(self, block: Block, rows: np.ndarray) -> list[bytes]:
        result = block.annotation_texts(rows)
        owners = np.searchsorted(block.records["annotation_end"], rows, side="right")
        ranks, image_ranks = self.annotations.ranks(block, rows), self.images.ranks(block, owners)
        marks = (ranks >= 0) | (image_ranks >= 0)
        if self.categories:
            listed = self.store.categories
            moved = [index for index in usable_categories(listed) if listed[index]["id"] in self.categories]
            marks |= np.isin(block.annotations["category_index"][rows], moved)
            marks |= "segments_info" in self.store.annotations.fields
        changes = np.stack([np.arange(len(rows)), ranks, image_ranks])[:, marks].tolist()
        for at, rank, image_rank, annotation in zip(*changes, block.annotations_at(rows[marks])):
            if rank >= 0:
                annotation["id"] = self.annotations.new_id(annotation["id"], rank)
            if image_rank >= 0:
                annotation["image_id"] = self.images.new_id(annotation["image_id"], image_rank)
            if self.categories:
                self._recategorise(annotation)
            result[at] = encoded(annotation)
        return result

    def _recategorise(self, annotation: Record) -> None:
        segments = annotation.get("segments_info")  # panoptic
        for owner in [annotation, *(segments if isinstance(segments, list) else ())]:
            if isinstance(owner, dict) and "category_id" in owner:
                owner["category_id"] = self._category(owner["category_id"])

    def _category(self, old: Any) -> Any:
        return old if isinstance(old, (list, dict)) else self.categories.get(old, old)


def _write_mapping(file: BinaryIO, inputs: list[_Input]) -> None:
    for number, each in enumerate(inputs):
        head = {"path": each.name, "displaced": each.displaced, "categories": list(each.categories.items())}
        file.write((b",\n" if number else b"[") + encoded(head)[:-1])
        for table in TABLES:
            file.write(b', "%s": ' % table.encode())
            write_array(file, ([encoded(pairs)[1:-1]] for pairs in getattr(each, table).pairs() if pairs))
        file.write(b"}")
    file.write(b"]\n")
