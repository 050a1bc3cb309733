"""What `get_detection_dataset_dicts` and the repeat factors' sampler do to lists, without reading stored records."""

from __future__ import annotations

import logging
from array import array
from collections import Counter
from contextlib import suppress
from itertools import chain, compress, zip_longest
from typing import Any, Iterator, Sequence

import numpy as np
import torch
import xxhash
from detectron2.data import DatasetFromList, MetadataCatalog, build
from torch.utils.data import Dataset

from lightcoco._containers import SharedList
from lightcoco._serve.detectron2.lists import Origins, Stored, over, readable
from lightcoco._serve.records.selection import Filter, select
from lightcoco._store.orders import as_array, view_name

logger = logging.getLogger(build.__name__)  # these lines belong in the training log

_ANNOTATIONS_AT_ONCE = 1 << 16


class WithProposals(Dataset):
    def __init__(self, records: SharedList, origins: Origins, file: str) -> None:
        stubs = build.load_proposals_into_dataset([{"image_id": each} for each in origins.image_ids()], file)
        self._dataset, self._proposals = readable(records), DatasetFromList(stubs, copy=False)
        self.stored = origins.stored  # proposals change no annotation, so the index still describes those

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return {**self._dataset[index], **self._proposals[index]}


def join(
    names: Sequence[str],
    datasets: list[Any],
    filter_empty: bool = True,
    min_keypoints: int = 0,
    proposal_files: Sequence[str] | None = None,
    check_consistency: bool = True,
) -> Any:
    """`get_detection_dataset_dicts`, for any mix of stand-ins and lists. It fails as that does."""
    for name, dataset in zip(names, datasets):
        if not len(dataset):
            raise AssertionError(f"Dataset '{name}' is empty!")
    if proposal_files is not None and len(proposal_files) != len(names):
        raise AssertionError(f"{len(names)} datasets have {len(proposal_files)} proposal files.")
    records, parts = SharedList(), []
    for dataset, file in zip_longest(datasets, proposal_files or ()):
        if not isinstance(dataset, SharedList):
            dataset = list(dataset if file is None else build.load_proposals_into_dataset(dataset, file))
        parts.append(Origins(dataset))
        if file is not None and isinstance(dataset, SharedList):
            proposed = WithProposals(dataset, parts[-1], file)
            dataset = over(proposed) if len(parts[-1].others) else SharedList.over(proposed)
        records.extend(dataset)
    if "annotations" in readable(records.take([0]))[0]:
        passes = [_passing(part, Filter(False, bool(filter_empty), max(min_keypoints, 0))) for part in parts]
        records = records.take(np.flatnonzero(np.concatenate(passes)))
        if filter_empty or min_keypoints > 0:
            logger.info("%d of %d images have usable annotations.", len(records), sum(map(len, datasets)))
        if check_consistency:
            with suppress(AttributeError):  # as in detectron2: a dataset need not name its classes
                class_names = MetadataCatalog.get(names[0]).thing_classes
                build.check_metadata_consistency("thing_classes", names)
                build.print_instances_class_histogram(chain(*map(_histogram_records, parts, passes)), class_names)
    if not records:
        raise AssertionError(f"No valid data found in {','.join(names)}.")
    return records


def _passing(part: Origins, wanted: Filter) -> np.ndarray:
    passes = np.ones(part.count, bool)
    if wanted != Filter():
        for dataset, places, rows in part.stored:
            passes[places] = np.isin(rows, as_array(select(dataset._store, dataset._format, (wanted,))))
        passes[part.other_places] = [_passes(record["annotations"], wanted) for record in part.others]
    return passes


def _passes(annotations: list[Any], wanted: Filter) -> bool:
    if wanted.any_non_crowd and not any(each.get("iscrowd", 0) == 0 for each in annotations):
        return False
    visible = ((np.array(each["keypoints"][2::3]) > 0).sum() for each in annotations if "keypoints" in each)
    return not wanted.min_keypoints or sum(visible) >= wanted.min_keypoints


def _histogram_records(part: Origins, passes: np.ndarray) -> Iterator[dict[str, Any]]:
    """Records with the histogram of those that pass, so that detectron2 prints and checks it in its own way."""
    yield from compress(part.others, passes[part.other_places])
    for dataset, places, rows in part.stored:
        for category, count in _class_counts(Stored(dataset, places[passes[places]], rows[passes[places]])):
            for done in range(0, count, _ANNOTATIONS_AT_ONCE):
                yield {"annotations": [{"category_id": category}] * min(count - done, _ANNOTATIONS_AT_ONCE)}


def _class_counts(stored: Stored) -> list[tuple[int, int]]:
    """Each class, and how many annotations other than crowds it has. One rank counts for all."""

    def count() -> Iterator[np.ndarray]:
        yield _counted(classes[~crowds] for _, classes, crowds in _served_classes(stored)).T.ravel()

    format, store = stored.dataset._format, stored.dataset._store
    name = view_name(format.name, format.selection_key(), format.class_ids, xxhash.xxh3_128_digest(stored.rows.data))
    return store.cache.array(f"classes-{name}", count).reshape(-1, 2).tolist()


def _served_classes(stored: Stored) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """In pieces, for each annotation of the records: its record's place, its class, and whether it is a crowd."""
    format, store = stored.dataset._format, stored.dataset._store
    classes = format.classes(store)
    for block, rows, indices in store.by_block(stored.rows, "images"):
        place_of_row = np.full(block.records.count, -1)
        place_of_row[rows] = stored.places[indices]
        places = place_of_row[block.owners()]
        served = format.served(block) & (places >= 0)
        yield places[served], classes(block)[served], format.crowds(block)[served]
        block.release()


def repeat_factors(records: Origins, repeat_thresh: float, sqrt: bool = True) -> torch.Tensor:
    """Each image's factor: that of its rarest class, by the share of images in which the class appears."""
    categories, images_with = _counted(classes for _, classes in _distinct_classes(records))
    scarcity = repeat_thresh / (images_with / records.count)
    by_class, factors = np.sqrt(scarcity) if sqrt else scarcity, np.ones(records.count)
    for places, classes in _distinct_classes(records):
        np.maximum.at(factors, places, by_class[np.searchsorted(categories, classes)])
    return torch.tensor(factors, dtype=torch.float32)


def _distinct_classes(records: Origins) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In pieces, each pair of a record's place and a class in it, once."""
    for places, classes, _ in chain(*map(_served_classes, records.stored)):
        distinct, ranks = np.unique(classes, return_inverse=True)
        places, ranks = np.divmod(np.unique(places * len(distinct) + ranks), max(len(distinct), 1))
        yield places, distinct[ranks]
    pairs = array("q")
    for place, record in zip(records.other_places, records.others):
        for category in {each["category_id"] for each in record["annotations"]}:
            pairs.extend((int(place), int(category)))
    places, classes = np.array(pairs, np.int64).reshape(-1, 2).T
    yield places, classes


def _counted(pieces: Iterator[np.ndarray]) -> np.ndarray:
    """Two rows: the distinct numbers in order, and how often each occurs."""
    totals: Counter[int] = Counter()
    for piece in pieces:
        totals.update(dict(zip(*(each.tolist() for each in np.unique(piece, return_counts=True)))))
    return np.array(sorted(totals.items()), np.int64).reshape(-1, 2).T
