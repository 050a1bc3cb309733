"""Datasets made of some of another's images and categories."""

from __future__ import annotations

import logging
import math
from typing import Any, Iterable, Mapping

import numpy as np

from lightcoco._base.errors import LightCocoError, printable, shown
from lightcoco._base.outputs import checked_output
from lightcoco._base.paths import PathLike
from lightcoco._convert.guard import refuse_overwrite
from lightcoco._convert.places.outputs import uploads
from lightcoco._convert.sources.members import canonical
from lightcoco._open import open_store
from lightcoco._store.block import Block, Record
from lightcoco._store.ids import hashed, identity
from lightcoco._store.reader import Store
from lightcoco._tools.reshape import choice, invalid
from lightcoco._tools.reshape.categories import containing_categories, ids_of
from lightcoco._tools.reshape.relabel import relabel
from lightcoco._tools.reshape.renumber import renumber_repeats
from lightcoco._tools.reshape.rewrite import SUFFIXES, Rewrite, each_parsed, records_with, writing
from lightcoco._tools.shapes import refuse_items

logger = logging.getLogger("lightcoco")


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
    renumber: bool = False,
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
        drop_invalid: Removes the records that are broken in themselves, and renumbers. The report's `dropped` counts
            them by the kind of error that `validate` finds.
        ignore: The kinds of error that `drop_invalid` leaves in.
        renumber: Gives new ids to annotations that share one. The report's `renumbered` counts them.
    """
    ignore = list(choice.as_iterable(ignore or ()))
    renumber = renumber or (drop_invalid and "repeated-annotation-id" not in ignore)
    conditions = (categories, image_ids, sample, exclude_categories, rename)
    if all(each is None for each in conditions) and not (drop_invalid or renumber):
        raise LightCocoError(
            "say what to keep (categories, image ids or a sample), or what to remove, rename or renumber."
        )
    if ignore and not drop_invalid:
        raise LightCocoError("kinds are ignored only when invalid records are dropped. Add --drop-invalid.")
    target, store = checked_output(output, SUFFIXES), open_store(path)
    refuse_overwrite(target, path, store)
    wanted = None if categories is None else ids_of(store, categories)
    excluded = set() if exclude_categories is None else ids_of(store, exclude_categories)
    rewrite, keep = Rewrite(store), np.ones(store.record_count, bool)
    report: dict[str, Any] = {}
    if image_ids is not None:
        keep = _marked(store, choice.rows_of(store, image_ids))
    if drop_invalid:
        report["dropped"], unlisted = invalid.drop(rewrite, ignore)
        excluded |= unlisted
        if store.annotations.count and not rewrite.count("annotations"):
            logger.warning(
                "lightcoco: %s: every annotation is dropped. `lightcoco validate` says how to mend them.",
                printable(store.path),
            )
    if wanted is not None:
        rewrite.keep["annotations"] &= containing_categories(store, wanted)
        keep &= records_with(store, rewrite.keep["annotations"])
    if wanted is not None or excluded or rename:
        relabel(rewrite, wanted, excluded, rename or {})
    if sample is not None:
        keep &= store.marks(choice.candidates(store)) & (rewrite.keep["images"] if store.images.count else True)
        keep = _marked(store, choice.sampled(np.flatnonzero(keep), sample, seed))
    rewrite.keep_records(keep[_last_with_same_id(store)])
    if renumber:
        refuse_items(store, "renumber annotations")
        report["renumbered"] = {"annotations": renumber_repeats(rewrite)}
    with writing() as writer:
        return {**rewrite.write(writer, target, "subset"), **report}


@uploads("outputs")
def split(
    path: PathLike, outputs: Mapping[Any, float], *, seed: int = 0, group_by: str | None = None
) -> list[dict[str, Any]]:
    """Deal a dataset's images out at random, each with its annotations. Returns each part's path and counts.

    Args:
        path: A store or an annotation file.
        outputs: The fraction of the images for each output, as in `{"train.json": 0.9, "val.lightcoco": 0.1}`.
        group_by: A key of the images, such as "video_id". Those with an equal value go to one part.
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
    rows = np.flatnonzero(store.marks(choice.candidates(store)))
    ends = np.cumsum(fractions[:-1]) * len(rows)  # how many images come before each later part
    parts = np.zeros(store.record_count, np.int32)  # orphans stay in the first
    if group_by is not None:
        parts[rows] = _deal_groups(store, group_by, ends, seed)
    else:
        for part, dealt in enumerate(np.split(choice.shuffled(rows, seed), np.rint(ends).astype(np.int64))):
            parts[dealt] = part
        if "video_id" in store.images.fields:
            logger.warning(
                "lightcoco: %s: images have a video_id, and frames of one video may land in several parts, which "
                "inflates validation scores. Keep them together with --group-by video_id.",
                printable(store.path),
            )
    parts, reports = parts[_last_with_same_id(store)], []
    with writing() as writer:
        for part, target in enumerate(targets):
            rewrite = Rewrite(store)
            rewrite.keep_records(parts == part)
            reports.append(rewrite.write(writer, target, "split"))
    return reports


def _deal_groups(store: Store, key: str, ends: np.ndarray, seed: int) -> np.ndarray:
    """The part of each image. The groups are shuffled, and cut at the boundaries that are nearest to `ends`."""
    groups = _groups(store, key)
    sizes = np.bincount(groups)
    if len(sizes) <= len(ends):
        raise LightCocoError(
            f"{store.path}: {len(ends) + 1} parts need as many values of {shown(key)}, and the images have "
            f"{len(sizes)}. Group by another key."
        )
    order = choice.shuffled(np.arange(len(sizes)), seed)
    middles, parts, cut = sizes[order].cumsum() - sizes[order] / 2, np.zeros(len(sizes), np.int32), 0
    for part, end in enumerate(ends):
        later_parts = len(ends) - part
        cut = np.clip(middles.searchsorted(end), cut + 1, len(sizes) - later_parts)  # no part stays empty
        parts[order[cut:]] += 1
    return parts[groups]


def _groups(store: Store, key: str) -> np.ndarray:
    """For each image, a number from 0 that those with an equal value share. An image without a value is alone."""

    def value_of(image: Record) -> tuple[int, int]:
        value = image.get(key)
        return (0, 0) if value is None else ((identity(value) or hashed(canonical(value).encode()))[0], 1)

    def values(block: Block) -> np.ndarray:
        images = each_parsed(block, "images", np.flatnonzero(block.is_live()))
        return np.array(list(map(value_of, images)), np.int64).reshape(-1, 2)

    keys, has_value = np.concatenate([np.empty((0, 2), np.int64), *map(values, store.scan())]).T
    if not has_value.any():
        raise LightCocoError(f"{store.path}: no image has the key {shown(key)}. `lightcoco info` lists their keys.")
    distinct = np.unique(keys[has_value == 1])
    return np.where(has_value, distinct.searchsorted(keys), len(distinct) + np.cumsum(1 - has_value) - 1)


def _marked(store: Store, rows: np.ndarray) -> np.ndarray:
    marks = np.zeros(store.record_count, bool)
    marks[rows] = True
    return marks


def _last_with_same_id(store: Store) -> np.ndarray:
    """For each record, the one that holds its id's annotations. Images that repeat an id stay together."""
    return np.concatenate([np.empty(0, np.int64), *(block.records.start + block.holders() for block in store.scan())])
