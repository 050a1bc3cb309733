"""Datasets made of some of another's images."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Iterable, Mapping

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.outputs import checked_output
from lightcoco._base.paths import PathLike
from lightcoco._convert.guard import refuse_overwrite
from lightcoco._convert.places.outputs import uploads
from lightcoco._open import open_store
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.document import members_of
from lightcoco._store.ids import identity
from lightcoco._store.orders import texts_in_file_order
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.reshape import choice
from lightcoco._tools.reshape.output import SUFFIXES, Writer, encoded, writing


@uploads("output")
def subset(
    path: PathLike,
    output: PathLike,
    *,
    categories: Iterable[Any] | None = None,
    image_ids: Iterable[Any] | None = None,
    sample: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Write the part of a dataset that meets all the conditions, and return its path and counts.

    Args:
        path: A store or an annotation file.
        output: A name that ends in `.json` or `.lightcoco`.
        categories: Names or ids. Keeps these categories, their annotations, and the images that have one.
        image_ids: Keeps these images.
        sample: Keeps at most this many of the remaining images, chosen by `seed`.
    """
    if categories is None and image_ids is None and sample is None:
        raise LightCocoError("say what to keep: categories, image ids or a sample.")
    target, store = checked_output(output, SUFFIXES), open_store(path)
    refuse_overwrite(target, path, store)
    keep = np.ones(store.record_count, bool)
    annotations = kept_categories = None
    if categories is not None:
        wanted = _category_ids(store, categories)
        annotations, keep = _of_categories(store, wanted)
        usable = [store.categories[index] for index in usable_categories(store.categories)]
        kept_categories = [category for category in usable if category["id"] in wanted] if usable else None
    if image_ids is not None:
        keep &= _marked(store, choice.rows_of(store, image_ids))
    if sample is not None:
        keep = _marked(
            store, choice.sampled(np.flatnonzero(keep & store.marks(choice.candidates(store))), sample, seed)
        )
    with writing() as writer:
        return _write(writer, store, target, "subset", keep[_holders(store)], annotations, kept_categories)


@uploads("outputs")
def split(path: PathLike, outputs: Mapping[Any, float], *, seed: int = 0) -> list[dict[str, Any]]:
    """Deal a dataset's images out at random, each with its annotations. Returns each part's path and counts.

    Args:
        path: A store or an annotation file.
        outputs: The fraction of the images for each output, as in `{"train.json": 0.9, "val.lightcoco": 0.1}`.
    """
    fractions = list(outputs.values())
    if not all(fraction > 0 for fraction in fractions) or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
        raise LightCocoError(f"the fractions {shown(fractions)} must be above 0 and add up to 1.")
    targets = [checked_output(output, SUFFIXES) for output in outputs]
    if len({target.resolve().with_suffix("") for target in targets}) < len(targets):
        raise LightCocoError("two outputs would share a file or a store. Give each part its own name.")
    store = open_store(path)
    for target in targets:
        refuse_overwrite(target, path, store)
    rows = choice.shuffled(np.flatnonzero(store.marks(choice.candidates(store))), seed)
    parts = np.zeros(store.record_count, np.int32)  # orphans stay in the first
    for part, dealt in enumerate(np.split(rows, np.rint(np.cumsum(fractions[:-1]) * len(rows)).astype(np.int64))):
        parts[dealt] = part
    parts = parts[_holders(store)]
    with writing() as writer:
        return [_write(writer, store, target, "split", parts == part) for part, target in enumerate(targets)]


def _marked(store: Store, rows: np.ndarray) -> np.ndarray:
    marks = np.zeros(store.record_count, bool)
    marks[rows] = True
    return marks


def _holders(store: Store) -> np.ndarray:
    """For each record, the one that holds its id's annotations. Images that repeat an id stay together."""
    return np.concatenate([np.empty(0, np.int64), *(block.records.start + block.holders() for block in store.scan())])


def _category_ids(store: Store, categories: Iterable[Any]) -> list[Any]:
    known, ids = store.categories_by_id, []
    for value in choice.listed(categories):
        spellings = [spelling for spelling in choice.spellings(value) if identity(spelling)]
        named = [key for key, category in known.items() if isinstance(value, str) and category.get("name") == value]
        # A results file has no list to check an id against.
        found = named or [key for key in spellings if key in known or not known]
        if not found:
            raise LightCocoError(
                f"{store.path}: no category has the name or id {shown(value)}. `lightcoco info` lists them."
            )
        ids += found
    return ids


def _of_categories(store: Store, ids: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Which annotations have one of the categories, and which records have such an annotation."""
    numbers = np.array([pair[0] for pair in map(identity, ids) if pair and not pair[1]], np.int64)
    listed = [index for index in usable_categories(store.categories) if store.categories[index]["id"] in ids]
    annotations, records = [np.empty(0, bool)], [np.empty(0, bool)]
    for block in store.scan():
        columns = block.annotations
        has_number = ~traits.WITHOUT_INTEGER_CATEGORY(block)
        chosen = np.isin(columns["category_index"], listed) | (np.isin(columns["category_id"], numbers) & has_number)
        annotations.append(chosen)
        records.append(block.sums(chosen) > 0)
    return np.concatenate(annotations), np.concatenate(records)


def _write(
    writer: Writer,
    store: Store,
    target: Path,
    command: str,
    records: np.ndarray,
    annotations: np.ndarray | None = None,
    categories: list[Any] | None = None,
) -> dict[str, Any]:
    owned = [records[block.records.start + block.owners()] for block in store.scan()]
    keep = {
        "images": records & store.marks(Block.is_image),
        "annotations": np.concatenate([np.empty(0, bool), *owned]) & (True if annotations is None else annotations),
    }
    members = members_of(store, lambda table: texts_in_file_order(store, table, keep=keep[table]))
    if categories is not None:
        members["categories"] = encoded(categories)
    writer.dataset(target, members, store, f"`lightcoco {command}` of {store.path}")
    return {
        "path": str(target),
        **{table: int(marks.sum()) for table, marks in keep.items()},
        "categories": len(store.categories if categories is None else categories),
    }
