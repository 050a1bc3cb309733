"""What `get_detection_dataset_dicts` does to lists, done without holding their records."""

from __future__ import annotations

import logging
from collections import abc
from contextlib import suppress
from itertools import compress, zip_longest
from typing import Any, Iterator, Sequence

import numpy as np
from detectron2.data import DatasetFromList, MetadataCatalog, build
from torch.utils.data import ConcatDataset, Dataset

from lightcoco._containers import SharedList
from lightcoco._serve.detectron2.lists import Part, joined, over, parts_of, readable
from lightcoco._serve.records.selection import Filter
from lightcoco._serve.records.statistics import class_counts, image_ids
from lightcoco._store.orders import as_array

logger = logging.getLogger(build.__name__)  # these lines belong in the training log

_ANNOTATIONS_AT_ONCE = 1 << 16


@abc.Sequence.register
class Joined(ConcatDataset):
    """What `get_detection_dataset_dicts` gave in earlier releases, and so what their pickles hold."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(super().__getitem__, range(len(self))[index]))
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


class WithProposals(Dataset):
    def __init__(self, dataset: Any, ids: Iterator[Any], proposal_file: str) -> None:
        stubs = build.load_proposals_into_dataset([{"image_id": image_id} for image_id in ids], proposal_file)
        self._dataset, self._proposals = dataset, DatasetFromList(stubs, copy=False)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return {**self._dataset[index], **self._proposals[index]}


def should_join(datasets: list[Any]) -> bool:
    """detectron2 does not filter a torch Dataset, nor the lists that follow one."""
    return any(isinstance(each, SharedList) for each in datasets) and not isinstance(datasets[0], Dataset)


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
    parts = [part for dataset, file in zip_longest(datasets, proposal_files or ()) for part in _parts(dataset, file)]
    parts = [part for part in parts if part.records]
    if "annotations" in _first(parts[0].records):
        if filter_empty or min_keypoints > 0:
            wanted = Filter(False, bool(filter_empty), max(min_keypoints, 0))
            parts = [_filtered(part, wanted) for part in parts]
            usable = sum(len(part.records) for part in parts)
            logger.info("%d of %d images have usable annotations.", usable, sum(map(len, datasets)))
        if check_consistency:
            with suppress(AttributeError):  # as in detectron2: a dataset need not name its classes
                class_names = MetadataCatalog.get(names[0]).thing_classes
                build.check_metadata_consistency("thing_classes", names)
                build.print_instances_class_histogram(_histogram_records(parts), class_names)
    if not any(part.records for part in parts):
        raise AssertionError(f"No valid data found in {','.join(names)}.")
    return joined(parts)


def _first(records: Any) -> Any:
    return (readable(records.take([0])) if isinstance(records, SharedList) else records)[0]


def _parts(dataset: Any, proposal_file: str | None) -> list[Part]:
    if not isinstance(dataset, SharedList):
        records = dataset if proposal_file is None else build.load_proposals_into_dataset(dataset, proposal_file)
        return [Part(list(records), None)]
    return [part if proposal_file is None else _with_proposals(part, proposal_file) for part in parts_of(dataset)]


def _with_proposals(part: Part, file: str) -> Part:
    records = readable(part.records)
    ids = (record["image_id"] for record in records) if part.twin is None else image_ids(part.twin)
    return Part(over(WithProposals(records, ids, file), part.twin is not None), part.twin)


def _filtered(part: Part, wanted: Filter) -> Part:
    if part.twin is None:
        passes = [_passes(record, wanted) for record in readable(part.records)]
        if isinstance(part.records, SharedList):
            return Part(part.records.take(np.flatnonzero(passes)), None)
        return Part(list(compress(part.records, passes)), None)
    twin = part.twin._then(wanted)
    return Part(part.records.take(np.flatnonzero(np.isin(as_array(part.twin._rows), as_array(twin._rows)))), twin)


def _passes(record: Any, wanted: Filter) -> bool:
    annotations = record["annotations"]
    if wanted.any_non_crowd and not any(each.get("iscrowd", 0) == 0 for each in annotations):
        return False
    visible = ((np.array(each["keypoints"][2::3]) > 0).sum() for each in annotations if "keypoints" in each)
    return not wanted.min_keypoints or sum(visible) >= wanted.min_keypoints


def _histogram_records(parts: list[Part]) -> Iterator[dict[str, Any]]:
    """Records with the same histogram, so that detectron2 prints and checks it in its own way."""
    for part in parts:
        if part.twin is None:
            yield from readable(part.records)
            continue
        for category, count in class_counts(part.twin).items():
            for done in range(0, count, _ANNOTATIONS_AT_ONCE):
                yield {"annotations": [{"category_id": category}] * min(count - done, _ANNOTATIONS_AT_ONCE)}
