"""Datasets made of some of another's images and categories."""

from __future__ import annotations

import math
from typing import Any, Iterable, Mapping

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.outputs import checked_output
from lightcoco._base.paths import PathLike
from lightcoco._convert.guard import refuse_overwrite
from lightcoco._convert.places.outputs import uploads
from lightcoco._open import open_store
from lightcoco._store.reader import Store
from lightcoco._tools.reshape import choice, invalid
from lightcoco._tools.reshape.categories import ids_of, showing
from lightcoco._tools.reshape.output import SUFFIXES, writing
from lightcoco._tools.reshape.relabel import relabel
from lightcoco._tools.reshape.rewrite import Rewrite, owning


@uploads("output")
def subset(
    path: PathLike,
    output: PathLike,
    *,
    categories: Iterable[Any] | None = None,
    image_ids: Iterable[Any] | None = None,
    sample: int | None = None,
    seed: int = 0,
    exclude_categories: Iterable[Any] | None = None,
    rename: Mapping[Any, str] | None = None,
    drop_invalid: bool = False,
    ignore: Iterable[str] = (),
) -> dict[str, Any]:
    """Write the part of a dataset that meets all the conditions, and return its path and counts.

    Args:
        path: A store or an annotation file.
        output: A name that ends in `.json` or `.lightcoco`.
        categories: Names or ids. Keeps these categories, their annotations, and the images that have one.
        image_ids: Keeps these images.
        sample: Keeps at most this many of the remaining images, chosen by `seed`.
        exclude_categories: Names or ids. Removes these categories and their annotations, but no image.
        rename: A new name for each name or id. If another category has that name, the two are joined under its id.
        drop_invalid: Removes the records that `validate` calls errors. The report's `dropped` counts them by kind.
        ignore: The kinds of error that `drop_invalid` leaves in.
    """
    if all(each is None for each in (categories, image_ids, sample, exclude_categories, rename)) and not drop_invalid:
        raise LightCocoError("say what to keep (categories, image ids or a sample), or what to remove or rename.")
    if ignore and not drop_invalid:
        raise LightCocoError("kinds are ignored only when invalid records are dropped. Add --drop-invalid.")
    target, store = checked_output(output, SUFFIXES), open_store(path)
    refuse_overwrite(target, path, store)
    wanted = None if categories is None else ids_of(store, categories)
    excluded = set() if exclude_categories is None else ids_of(store, exclude_categories)
    rewrite, report, keep = Rewrite(store), {}, np.ones(store.record_count, bool)
    if image_ids is not None:
        keep = _marked(store, choice.rows_of(store, image_ids))
    if drop_invalid:
        report["dropped"], unlisted = invalid.drop(rewrite, ignore)
        excluded |= unlisted
    if wanted is not None:
        rewrite.keep["annotations"] &= showing(store, wanted)
        keep &= owning(store, rewrite.keep["annotations"])
    if wanted is not None or excluded or rename:
        relabel(rewrite, wanted, excluded, rename or {})
    if sample is not None:
        keep &= store.marks(choice.candidates(store)) & (rewrite.keep["images"] if store.images.count else True)
        keep = _marked(store, choice.sampled(np.flatnonzero(keep), sample, seed))
    rewrite.keep_records(keep[_holders(store)])
    with writing() as writer:
        return {**rewrite.write(writer, target, "subset"), **report}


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
    parts, reports = parts[_holders(store)], []
    with writing() as writer:
        for part, target in enumerate(targets):
            rewrite = Rewrite(store)
            rewrite.keep_records(parts == part)
            reports.append(rewrite.write(writer, target, "split"))
    return reports


def _marked(store: Store, rows: np.ndarray) -> np.ndarray:
    marks = np.zeros(store.record_count, bool)
    marks[rows] = True
    return marks


def _holders(store: Store) -> np.ndarray:
    """For each record, the one that holds its id's annotations. Images that repeat an id stay together."""
    return np.concatenate([np.empty(0, np.int64), *(block.records.start + block.holders() for block in store.scan())])
