"""One dataset made of several."""

from __future__ import annotations

import math
import os
from collections import Counter
from functools import reduce
from itertools import chain, islice
from operator import and_
from typing import Any, BinaryIO, Iterable, Sequence

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import STANDARD_STREAM, PathLike
from lightcoco._base.urls import without_secrets
from lightcoco._convert.sources.members import TRACKS, VIDEOS
from lightcoco._kernel import dumps
from lightcoco._places.uploads import uploads
from lightcoco._serve.records.text import padding_of
from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.document import write_array
from lightcoco._store.manifest import TABLES
from lightcoco._tools.choice import as_iterable
from lightcoco._tools.reading import each_parsed, has_videos, open_input, refuse_items
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.members import (
    MergeInput,
    join_categories,
    join_members,
    refuse_stray_ids,
    refuse_unlisted_ids,
)
from lightcoco._tools.reshape.pictures import add_prefix, refuse_shared_names, share_images
from lightcoco._tools.reshape.renumber import Renumbering, give_ids, renumberings
from lightcoco._tools.reshape.rewrite import DatasetWriter, checked_dataset
from lightcoco._tools.values import are_finite, has_numbers, mask_area

_WORDS_READ = 200


@uploads("output")
def merge(
    paths: Iterable[PathLike],
    output: PathLike,
    *,
    prefixes: Iterable[PathLike] | None = None,
    same_folder: bool = False,
    same_videos: bool = False,
    same_images: bool = False,
    min_score: float | None = None,
) -> dict[str, Any]:
    """Join datasets, and return the output's path, its counts, and how many ids changed.

    Categories are matched by name. An id that an earlier input has taken is replaced, and every change is saved beside
    the output, in `NAME.mapping.json`.

    Args:
        paths: Stores or annotation files.
        output: A name that ends in `.json` or `.lightcoco`.
        prefixes: For each input, a folder to put before its file names.
        same_folder: Equal file names at equal sizes are the same picture, and are listed again. Otherwise, refused.
        same_videos: Equal ids of videos and tracks mean the same in every input. Otherwise, they are kept apart.
        same_images: Add the annotations of the later inputs, which may be results, to the images of the first.
        min_score: Leave out the annotations with a lower `score`. With `same_images`, the first input keeps all.
    """
    names = [] if isinstance(paths, (str, os.PathLike)) else list(paths)
    if len(names) < 1 + same_images:
        raise LightCocoError(f"give the datasets to merge as a list{' of at least two' * same_images}.")
    if min_score is not None and math.isnan(min_score):
        raise LightCocoError("the least score must be a number.")
    folders = [""] * len(names) if prefixes is None else list(map(os.fspath, as_iterable(prefixes)))
    if len(folders) != len(names) or (same_images and any(folders)):
        raise LightCocoError(
            'give one prefix for each input, in their order, or none with --same-images. One may be "".'
        )
    if output == STANDARD_STREAM:
        raise LightCocoError("merge also writes the changed ids, beside its output. Name a file in place of -.")
    target = checked_dataset(output)
    mapping = checked_dataset(target.with_suffix(".mapping.json"))
    inputs = [MergeInput(without_secrets(name), open_input(name, target, mapping)) for name in names]
    first, *later = inputs
    for each in inputs:
        _refuse_other_kind(first, each, same_images)
        if same_images or min_score is not None:
            refuse_items(each.store, "add or filter annotations")
    _refuse_other_encodings(inputs)
    for each, folder in zip(inputs, folders):
        add_prefix(each, folder)
    is_concatenated = first.store.is_items or first.store.is_results  # their ids refer to other files
    shared_names = 0 if same_images or is_concatenated else refuse_shared_names(inputs, folders, same_folder)
    if min_score is not None:
        _drop_below(later if same_images else inputs, min_score)
    if same_images:
        share_images(first, later)
    categories = join_categories(inputs)
    # Added annotations that come without categories mean the first input's.
    with_own_classes = [each for each in inputs if each.store.categories or each is first or not same_images]
    refuse_stray_ids(with_own_classes, categories)
    _renumber(inputs, same_images)
    # Tracks are kept apart even on the same images: a tracker makes up its own ids.
    apart = TRACKS if same_images else TRACKS + VIDEOS
    members = join_members(inputs, () if same_videos or is_concatenated else apart)
    for key in () if same_images else ("attributes", "scene_categories"):
        refuse_unlisted_ids(inputs, members, key)
    for each in inputs:
        references.follow_in_tables(each, each.all_new_ids())
    if categories:
        members["categories"] = dumps(categories)
    for table in TABLES:
        if holders := [each for each in inputs if table in each.store.tables]:
            members[first.store.key_of(table)] = chain.from_iterable([each.texts(table) for each in holders])
    with DatasetWriter(reduce(and_, (each.store.access for each in inputs))) as writer:
        report = writer.dataset(target, "merge", inputs, members, len(categories))
        with writer.outputs.open(mapping) as file:
            _write_mapping(file, inputs)
    renumbered = Counter(dict.fromkeys((*TABLES, "categories"), 0))
    for each in inputs:
        renumbered.update({key: len(ids) for key, ids in {**each.renumberings, **each.new_ids}.items() if ids})
    return {**report, "mapping": str(mapping), "renumbered": dict(renumbered), "shared_file_names": shared_names}


def _refuse_other_kind(first: MergeInput, other: MergeInput, same_images: bool) -> None:
    both, stores = f"{first.name} and {other.name}", (first.store, other.store)
    if any(store.is_items for store in stores):
        if len({(store.is_items, store.key_of("images")) for store in stores}) > 1:
            raise LightCocoError(f"{both}: their records have different shapes. Merge files of one kind.")
        if first.store.member("metainfo") != other.store.member("metainfo"):
            raise LightCocoError(f"{both}: their metainfo differs, and labels are places in it. Make the two agree.")
    if has_videos(first.store) != has_videos(other.store):
        raise LightCocoError(f"{both}: only one has videos as its records. Merge files of one kind.")
    if first.store.is_results != other.store.is_results and not same_images:
        raise LightCocoError(
            f"{both}: only one is a list of results. Merge files of one kind, or add results to their images with "
            "--same-images."
        )


def _refuse_other_encodings(inputs: Sequence[MergeInput]) -> None:
    """In scene text, the padding tells the alphabet, and a batch needs words of one length."""
    firsts: dict[str, tuple[MergeInput, int]] = {}
    for each in inputs:
        annotations = each.kept("annotations") if "rec" in each.store.annotations.fields else ()
        words = (annotation.get("rec") for annotation in annotations)
        lengths = Counter(len(word) for word in islice(words, _WORDS_READ) if isinstance(word, list))
        length = next((length for length, count in lengths.items() if 2 * count > sum(lengths.values())), None)
        padding = padding_of(each.store)
        for what, value in (("with the code", padding), ("to the length", length)):
            if padding is None or value is None:
                continue
            earlier, expected = firsts.setdefault(what, (each, value))
            if value != expected:
                raise LightCocoError(
                    f"{earlier.name} and {each.name}: rec is encoded in two ways: one pads its words {what} {expected} "
                    f"and the other {what} {value}. Merge files of one encoding, or recode one with `lightcoco.edit`."
                )


def _renumber(inputs: Sequence[MergeInput], same_images: bool) -> None:
    kept = [Renumbering(each.store, "images") for each in inputs]
    images, annotations = kept if same_images else renumberings(inputs, "images"), renumberings(inputs, "annotations")
    for each, *both in zip(inputs, images, annotations):
        for renumbering in both:
            each.renumberings[renumbering.table] = renumbering
            renumbering.apply(each)
    unused = annotations[-1].first + len(annotations[-1])
    for each in inputs[1:] if same_images else ():
        unused = _complete(each, unused)


def _drop_below(inputs: Sequence[MergeInput], min_score: float) -> None:
    """Annotations without a score are kept."""

    def passes(annotation: Record) -> int:
        score = annotation.get("score", min_score)
        return score >= min_score if type(score) in (int, float) else -1

    scored = [each for each in inputs if "score" in each.store.annotations.fields]
    if not scored and any(each.store.annotations.count for each in inputs):
        raise LightCocoError(f'{inputs[-1].name}: no annotation has a "score". Leave out --min-score.')
    for each in scored:
        verdicts = each.store.marks(lambda block: np.fromiter(map(passes, each_parsed(block, "annotations")), np.int8))
        each.refuse_annotations(verdicts < 0, "score", "is not a number. Write scores without quotes.")
        each.keep["annotations"] &= verdicts > 0


def _complete(each: MergeInput, first_id: int) -> int:
    """Supply the `id`, `area` and `iscrowd` that are missing. Ids count from `first_id`; returns the next."""

    def supply(annotation: Record) -> None:
        if annotation.get("area") is None and (area := _area(annotation)) is not None:
            annotation["area"] = area
        if annotation.get("iscrowd") is None and "category_id" in annotation:
            annotation["iscrowd"] = 0

    lacking = each.store.marks(traits.WITHOUT_ID) & each.keep["annotations"]
    given = give_ids(each, lacking, lambda old, rank: first_id + rank)
    each.change_each("annotations", supply)
    return first_id + given


def _area(annotation: Record) -> float | None:
    """As pycocotools' `loadRes` has it: of the box, or else of the mask, or else of the keypoints' extent."""
    box, points = (annotation.get(key) or [] for key in ("bbox", "keypoints"))
    if has_numbers(box, 4):
        return box[2] * box[3]
    if (area := mask_area(annotation)) is not None:
        return area
    if points and are_finite(points) and len(points) % 3 == 0:
        return (max(points[0::3]) - min(points[0::3])) * (max(points[1::3]) - min(points[1::3]))
    return None


def _write_mapping(file: BinaryIO, inputs: Sequence[MergeInput]) -> None:
    for number, each in enumerate(inputs):
        lists = {key: list(ids.items()) for key, ids in each.new_ids.items() if ids}
        head = {"path": each.name, "displaced": each.displaced, "categories": [], **lists}
        file.write((b",\n" if number else b"[") + dumps(head)[:-1])
        for table in TABLES:
            file.write(b', "%s": ' % table.encode())
            write_array(file, ([dumps(pairs)[1:-1]] for pairs in each.renumberings[table].pairs() if pairs))
        file.write(b"}")
    file.write(b"]\n")
