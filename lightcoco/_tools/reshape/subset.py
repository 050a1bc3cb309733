"""A dataset made of some of another's images and categories."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, Iterable, Mapping

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import PathLike
from lightcoco._places.uploads import uploads
from lightcoco._store.ids import respelled
from lightcoco._store.reader import Store
from lightcoco._tools.choice import candidates, containing, ids_of, leaders_of, rows_of, sampled, unlisted
from lightcoco._tools.reading import open_input, records_with, refuse_items
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.categories import relabel
from lightcoco._tools.reshape.renumber import renumber_repeats
from lightcoco._tools.reshape.repair import drop_faulty, mend, refuse_undroppable
from lightcoco._tools.reshape.rewrite import DatasetWriter, Rewrite, checked_dataset
from lightcoco._tools.validate.faults import ERRORS, WARNINGS, known_kinds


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
    ignored, unwanted = known_kinds(ignore), known_kinds(drop)
    refuse_undroppable(unwanted)
    renumber = renumber or ((repair or drop_invalid) and "repeated-annotation-id" not in ignored)
    conditions = (categories, image_ids, sample, exclude_categories, rename)
    if all(each is None for each in conditions) and not (repair or drop_invalid or unwanted or renumber):
        raise LightCocoError(
            "say what to keep (categories, image ids or a sample), or what to remove, rename, repair or renumber."
        )
    if ignored and not (repair or drop_invalid):
        raise LightCocoError("kinds are ignored only when records are mended. Add --drop-invalid or --repair.")
    target = checked_dataset(output)
    original = open_input(path, target)
    with ExitStack() as copies:
        rewrite = Rewrite(original)
        excluded: set[Any] = set()
        report: dict[str, Any] = {}
        if repair or drop_invalid or unwanted:
            errors = set(ERRORS if drop_invalid else ())
            repaired = {*ERRORS, *WARNINGS} if repair else errors
            store, found, report = mend(original, repaired, errors - unwanted, ignored, target, copies)
            rewrite = Rewrite(store)
            report["dropped"], excluded = drop_faulty(rewrite, found, errors, unwanted)
        store = rewrite.store
        if categories is not None or exclude_categories is not None or rename:
            _refuse_quoted_categories(store)
        excluded |= set() if exclude_categories is None else ids_of(store, exclude_categories)
        wanted = None if categories is None else ids_of(store, categories)
        keep, leaders = np.ones(store.record_count, bool), leaders_of(store)
        if wanted is not None:
            rewrite.keep["annotations"] &= containing(store, wanted)
            keep = _marked(store, leaders[records_with(store, rewrite.keep["annotations"])])
        if image_ids is not None:
            keep &= _marked(store, rows_of(store, image_ids))
        if wanted is not None or excluded or rename:
            relabel(rewrite, wanted, excluded, rename or {})
        if sample is not None:
            keep &= store.marks(candidates(store)) & (rewrite.keep["images"] if store.images.count else True)
            keep = _marked(store, sampled(np.flatnonzero(keep), sample, seed))
        rewrite.keep_records(keep[leaders])
        references.forget_dropped_images(rewrite)
        if renumber:
            refuse_items(store, "renumber annotations")
            report["renumbered"] = {"annotations": renumber_repeats(rewrite)}
        with DatasetWriter(original.access) as writer:
            return {**rewrite.write(writer, target, "subset"), **report}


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
