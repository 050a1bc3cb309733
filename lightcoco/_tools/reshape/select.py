"""Datasets made of some of another's images and categories."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path
from typing import Any, Iterable, Mapping

import numpy as np

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.outputs import checked_output
from lightcoco._base.paths import STANDARD_STREAM, PathLike
from lightcoco._places.guard import refuse_overwrite
from lightcoco._places.opening import open_store
from lightcoco._places.uploads import uploads
from lightcoco._store.reader import Store
from lightcoco._tools.reshape import choice, invalid, references
from lightcoco._tools.reshape.categories import containing_categories, ids_of, unlisted
from lightcoco._tools.reshape.groups import groups_of
from lightcoco._tools.reshape.relabel import relabel
from lightcoco._tools.reshape.renumber import renumber_repeats
from lightcoco._tools.reshape.repair import Mending
from lightcoco._tools.reshape.rewrite import SUFFIXES, Rewrite, records_with, writing
from lightcoco._tools.shapes import refuse_items
from lightcoco._tools.validate.encodings import respelled
from lightcoco._tools.validate.faults import ERRORS, WARNINGS
from lightcoco._tools.validate.validate import known_kinds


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
    repair: bool = False,
    drop_invalid: bool = False,
    drop: Iterable[str] = (),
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
        repair: Mends each finding of `validate` that has one meaning, and renumbers. No label is lost.
        drop_invalid: Repairs errors, or else cuts away the broken part of a record, or else removes the record.
            The report's `repaired`, `trimmed` and `dropped` count the records by kind.
        drop: Kinds of finding whose records are removed, such as "missing-mask".
        ignore: The kinds that `repair` and `drop_invalid` leave as they are.
        renumber: Gives new ids to annotations that share one. The report's `renumbered` counts them.
    """
    ignored, unwanted = known_kinds(ignore or ()), known_kinds(drop or ())
    invalid.refuse_undroppable(unwanted)
    renumber = renumber or ((repair or drop_invalid) and "repeated-annotation-id" not in ignored)
    conditions = (categories, image_ids, sample, exclude_categories, rename)
    if all(each is None for each in conditions) and not (repair or drop_invalid or unwanted or renumber):
        raise LightCocoError(
            "say what to keep (categories, image ids or a sample), or what to remove, rename, repair or renumber."
        )
    if ignored and not (repair or drop_invalid):
        raise LightCocoError("kinds are ignored only when records are mended. Add --drop-invalid or --repair.")
    target, store = checked_output(output, SUFFIXES), open_store(path)
    refuse_overwrite(target, path, store)
    access, errors = store.access, set(ERRORS if drop_invalid else ())
    report: dict[str, Any] = {}
    excluded: set[Any] = set()
    with Mending(Path(tempfile.gettempdir()) if output == STANDARD_STREAM else target.parent) as mending:
        rewrite = Rewrite(store)
        if repair or drop_invalid or unwanted:
            store, found = mending.run(store, {*ERRORS, *WARNINGS} if repair else errors, errors - unwanted, ignored)
            rewrite = Rewrite(store)
            dropped, excluded = invalid.drop(rewrite, found, errors, unwanted)
            report = {"repaired": dict(mending.repaired), "trimmed": dict(mending.trimmed), "dropped": dropped}
        if categories is not None or exclude_categories is not None or rename:
            _refuse_quoted_categories(store)
        excluded |= set() if exclude_categories is None else ids_of(store, exclude_categories)
        wanted = None if categories is None else ids_of(store, categories)
        keep, leaders = np.ones(store.record_count, bool), _leaders(store)
        if wanted is not None:
            rewrite.keep["annotations"] &= containing_categories(store, wanted)
            keep = _marked(store, leaders[records_with(store, rewrite.keep["annotations"])])
        if image_ids is not None:
            keep &= _marked(store, choice.rows_of(store, image_ids))
        if wanted is not None or excluded or rename:
            relabel(rewrite, wanted, excluded, rename or {})
        if sample is not None:
            keep &= store.marks(choice.candidates(store)) & (rewrite.keep["images"] if store.images.count else True)
            keep = _marked(store, choice.sampled(np.flatnonzero(keep), sample, seed))
        rewrite.keep_records(keep[leaders])
        references.forget_dropped_images(rewrite)
        if renumber:
            refuse_items(store, "renumber annotations")
            report["renumbered"] = {"annotations": renumber_repeats(rewrite)}
        with writing(access) as writer:
            return {**rewrite.write(writer, target, "subset"), **report}


@uploads("outputs")
def split(
    path: PathLike, outputs: Mapping[Any, float], *, seed: int = 0, group_by: str | None = None, ungrouped: bool = False
) -> list[dict[str, Any]]:
    """Deal a dataset's images out at random, each with its annotations. Returns each part's path and counts.

    Args:
        path: A store or an annotation file.
        outputs: The fraction of the images for each output, as in `{"train.json": 0.9, "val.lightcoco": 0.1}`.
        group_by: A key of the images, such as "location". Those with an equal value go to one part. By default, the
            frames of a video or sequence do. So do images with one file name.
        ungrouped: Deals every image by itself.
    """
    if ungrouped and group_by is not None:
        raise LightCocoError("give a key to group by or --ungrouped, not both.")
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
    groups, keys = (rows, []) if ungrouped else groups_of(store, group_by)
    if keys or group_by is not None:
        parts[rows] = _deal_groups(store, groups, keys or [group_by], ends, seed)
    else:
        for part, dealt in enumerate(np.split(choice.shuffled(rows, seed), np.rint(ends).astype(np.int64))):
            parts[dealt] = part
    parts, reports = parts[_leaders(store)], []
    with writing(store.access) as writer:
        for part, target in enumerate(targets):
            rewrite = Rewrite(store)
            rewrite.keep_records(parts == part)
            references.forget_dropped_images(rewrite)
            reports.append({**rewrite.write(writer, target, "split"), **({"grouped_by": keys} if keys else {})})
    return reports


def _deal_groups(store: Store, groups: np.ndarray, keys: list[Any], ends: np.ndarray, seed: int) -> np.ndarray:
    """The part of each image. The groups are shuffled, and cut at the boundaries that are nearest to `ends`."""
    sizes = np.bincount(groups)
    if len(sizes) <= len(ends):
        raise LightCocoError(
            f"{store.path}: {len(ends) + 1} parts need as many values of {' and '.join(map(shown, keys))}, and the "
            f"images have {len(sizes)}. Choose another key with --group-by, or deal out single images with --ungrouped."
        )
    order = choice.shuffled(np.arange(len(sizes)), seed)
    middles, parts, cut = sizes[order].cumsum() - sizes[order] / 2, np.zeros(len(sizes), np.int32), 0
    for part, end in enumerate(ends):
        later_parts = len(ends) - part
        cut = np.clip(middles.searchsorted(end), cut + 1, len(sizes) - later_parts)  # no part stays empty
        parts[order[cut:]] += 1
    return parts[groups]


def _refuse_quoted_categories(store: Store) -> None:
    if count := int(unlisted(store, lambda key: respelled(key) in store.categories_by_id).sum()):
        raise LightCocoError(
            f"{store.path}: {count:,} annotations would be missed: their category_id and the category's id differ by "
            "quotes. Add --repair."
        )


def _marked(store: Store, rows: np.ndarray) -> np.ndarray:
    marks = np.zeros(store.record_count, bool)
    marks[rows] = True
    return marks


def _leaders(store: Store) -> np.ndarray:
    """For each record, the one that it goes with: the last image with its id, be that in quotes or not."""
    rows = np.concatenate([np.empty(0, np.int64), *(block.records.start + block.holders() for block in store.scan())])
    for orphans, image_id in choice.respelled_orphans(store):
        if (row := choice.image_row(store, image_id)) is not None:
            rows[orphans] = row
    return rows
