"""What `get_detection_dataset_dicts` does to lists, done without holding their records."""

from __future__ import annotations

import logging
from collections import abc
from contextlib import suppress
from itertools import compress, zip_longest
from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np
from detectron2.data import DatasetFromList, MetadataCatalog, build
from torch.utils.data import ConcatDataset, Dataset

from lightcoco._containers import SharedList
from lightcoco._detectron2.edits import warning_of_edits
from lightcoco._detectron2.lists import indexed, readable
from lightcoco._records.dataset import LightCocoDataset
from lightcoco._records.selection import Filter
from lightcoco._records.statistics import class_counts, image_ids
from lightcoco._store.orders import as_array

logger = logging.getLogger(build.__name__)  # these lines belong in the training log

_ANNOTATIONS_AT_ONCE = 1 << 16


class Joined(ConcatDataset):
    """Several datasets, a LightCocoDataset among them, as one.

    `datasets` are read. `parts` hold the same records, perhaps without proposals, for repeat factors.
    """

    def __init__(self, parts: list[Any], datasets: list[Any]) -> None:
        super().__init__(datasets)
        self.parts = parts

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(super().__getitem__, range(len(self))[index]))
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        return warning_of_edits(map(self.__getitem__, range(len(self))))


abc.Sequence.register(Joined)


class WithProposals(Dataset):
    def __init__(self, dataset: Any, ids: Iterator[Any], proposal_file: str) -> None:
        stubs = build.load_proposals_into_dataset([{"image_id": image_id} for image_id in ids], proposal_file)
        self._dataset, self._proposals = dataset, _packed(stubs)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return {**self._dataset[index], **self._proposals[index]}


class _Part(NamedTuple):
    records: Any  # a list, or a SharedList
    twin: LightCocoDataset | None  # one with the same annotations, whose index can answer


def should_join(datasets: list[Any]) -> bool:
    """detectron2 does not filter a torch Dataset, nor the lists that follow one."""
    is_foreign = [isinstance(each, Dataset) and not isinstance(each, LightCocoDataset) for each in datasets]
    return any(isinstance(each, (LightCocoDataset, SharedList)) for each in datasets) and not is_foreign[0]


def join(
    names: Sequence[str],
    datasets: list[Any],
    filter_empty: bool = True,
    min_keypoints: int = 0,
    proposal_files: Sequence[str] | None = None,
    check_consistency: bool = True,
) -> Any:
    """`get_detection_dataset_dicts`, for any mix of lightcoco datasets, stand-ins and lists. It fails as that does."""
    for name, dataset in zip(names, datasets):
        if not len(dataset):
            raise AssertionError(f"Dataset '{name}' is empty!")
    if proposal_files is not None and len(proposal_files) != len(names):
        raise AssertionError(f"{len(names)} datasets have {len(proposal_files)} proposal files.")
    parts = [_part(dataset, file) for dataset, file in zip_longest(datasets, proposal_files or ())]
    if "annotations" in parts[0].records[0]:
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
    parts = [part for part in parts if part.records]
    if not parts:
        raise AssertionError(f"No valid data found in {','.join(names)}.")
    if any(isinstance(dataset, LightCocoDataset) for dataset in datasets):  # its records are fresh at each read
        fresh = [_packed(part.records) if part.twin is None or proposal_files else part.twin for part in parts]
        return Joined([each if part.twin is None else part.twin for part, each in zip(parts, fresh)], fresh)
    joined = SharedList.joined(part.records for part in parts)
    joined._joined_from = [(len(part.records), part.twin) for part in parts]
    return joined


def _part(dataset: Any, proposal_file: str | None) -> _Part:
    if not isinstance(dataset, (LightCocoDataset, SharedList)):
        records = dataset if proposal_file is None else build.load_proposals_into_dataset(dataset, proposal_file)
        return _Part(list(records), None)
    twin = indexed(dataset)
    if proposal_file is not None:
        dataset = readable(dataset)
        ids = (record["image_id"] for record in dataset) if twin is None else image_ids(twin)
        dataset = WithProposals(dataset, ids, proposal_file)
    return _Part(dataset if isinstance(dataset, SharedList) else SharedList.over(dataset), twin)


def _filtered(part: _Part, wanted: Filter) -> _Part:
    if part.twin is None:
        passes = [_passes(record, wanted) for record in readable(part.records)]
        if isinstance(part.records, SharedList):
            return _Part(part.records.take(np.flatnonzero(passes)), None)
        return _Part(list(compress(part.records, passes)), None)
    twin = part.twin._then(wanted)
    return _Part(part.records.take(np.flatnonzero(np.isin(as_array(part.twin._rows), as_array(twin._rows)))), twin)


def _passes(record: Any, wanted: Filter) -> bool:
    annotations = record["annotations"]
    if wanted.any_non_crowd and not any(each.get("iscrowd", 0) == 0 for each in annotations):
        return False
    visible = ((np.array(each["keypoints"][2::3]) > 0).sum() for each in annotations if "keypoints" in each)
    return not wanted.min_keypoints or sum(visible) >= wanted.min_keypoints


def _histogram_records(parts: list[_Part]) -> Iterator[dict[str, Any]]:
    """Records with the same histogram, so that detectron2 prints and checks it in its own way."""
    for part in parts:
        if part.twin is None:
            yield from readable(part.records)
            continue
        for category, count in class_counts(part.twin).items():
            for done in range(0, count, _ANNOTATIONS_AT_ONCE):
                yield {"annotations": [{"category_id": category}] * min(count - done, _ANNOTATIONS_AT_ONCE)}


def _packed(records: Any) -> Any:
    """As detectron2's loaders wrap any list."""
    return DatasetFromList(records, copy=False)
