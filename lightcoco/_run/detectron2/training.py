"""What detectron2 does to lists before training, done to lightcoco datasets without reading their records."""

from __future__ import annotations

import logging
from collections import abc
from contextlib import suppress
from itertools import zip_longest
from typing import Any, Iterator, Sequence

import numpy as np
import torch
from detectron2.data import DatasetFromList, MetadataCatalog, build
from detectron2.data.detection_utils import check_metadata_consistency
from torch.utils.data import ConcatDataset, Dataset

from lightcoco._records.dataset import LightCocoDataset
from lightcoco._records.selection import Filter
from lightcoco._records.statistics import class_counts, image_ids, served_classes
from lightcoco._run.detectron2.edits import warning_of_edits

logger = logging.getLogger(build.__name__)  # these lines belong in the training log

_STAND_INS_AT_ONCE = 1 << 16


class Joined(ConcatDataset):
    """Several datasets as one. `parts` are the same ones, before proposals were attached."""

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
    def __init__(self, dataset: LightCocoDataset, proposal_file: str) -> None:
        stubs = [{"image_id": image_id} for image_id in image_ids(dataset)]
        self._dataset, self._proposals = dataset, _packed(build.load_proposals_into_dataset(stubs, proposal_file))

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return {**self._dataset[index], **self._proposals[index]}


def should_join(datasets: list[Any]) -> bool:
    """After another kind of torch Dataset, detectron2 does not filter lists either."""
    lazy = [isinstance(dataset, LightCocoDataset) for dataset in datasets]
    return any(lazy) and (lazy[0] or not isinstance(datasets[0], Dataset))


def join(
    names: list[str],
    datasets: list[Any],
    filter_empty: bool = True,
    min_keypoints: int = 0,
    proposal_files: Sequence[str] | None = None,
    check_consistency: bool = True,
) -> Joined:
    """`get_detection_dataset_dicts`, for any mix of lightcoco datasets and lists. It fails as that does."""
    for name, dataset in zip(names, datasets):
        if not len(dataset):
            raise AssertionError(f"The dataset {name!r} is empty.")
    if proposal_files is not None and len(proposal_files) != len(names):
        raise AssertionError(f"{len(names)} datasets have {len(proposal_files)} proposal files.")
    parts = [dataset if isinstance(dataset, LightCocoDataset) else list(dataset) for dataset in datasets]
    if "annotations" in parts[0][0]:
        total = sum(map(len, parts))
        parts = [_filtered(part, filter_empty, min_keypoints) for part in parts]
        if filter_empty or min_keypoints > 0:
            logger.info("%d of %d images have usable annotations.", sum(map(len, parts)), total)
        if check_consistency:
            with suppress(AttributeError):  # as in detectron2: a dataset need not name its classes
                class_names = MetadataCatalog.get(names[0]).thing_classes
                check_metadata_consistency("thing_classes", names)
                build.print_instances_class_histogram(_class_stand_ins(parts), class_names)
    kept = [(part, file) for part, file in zip_longest(parts, proposal_files or ()) if len(part)]
    if not kept:
        raise AssertionError(f"No image of {', '.join(names)} passes the filters.")
    served = [_served(part, file) for part, file in kept]
    return Joined(
        [part if isinstance(part, LightCocoDataset) else packed for (part, _), packed in zip(kept, served)], served
    )


def parts_of(dataset: Any) -> list[Any] | None:
    if isinstance(dataset, Joined):
        return dataset.parts
    return [dataset] if isinstance(dataset, LightCocoDataset) else None


def repeat_factors(parts: list[Any], repeat_thresh: float, sqrt: bool = True) -> torch.Tensor:
    """Each image's factor: that of its rarest class, by the share of images in which the class appears."""
    total = sum(map(len, parts))
    images_with: dict[int, int] = {}
    for _, classes in _distinct_classes(parts):
        for category, count in zip(*(values.tolist() for values in np.unique(classes, return_counts=True))):
            images_with[category] = images_with.get(category, 0) + count
    categories = np.array(sorted(images_with))
    scarcity = repeat_thresh / (np.array([images_with[category] for category in categories.tolist()]) / total)
    by_class, factors = np.sqrt(scarcity) if sqrt else scarcity, np.ones(total)
    for images, classes in _distinct_classes(parts):
        np.maximum.at(factors, images, by_class[np.searchsorted(categories, classes)])
    return torch.tensor(factors, dtype=torch.float32)


def _distinct_classes(parts: list[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(image index, class) pairs, each once."""
    start = 0
    for part in parts:
        if isinstance(part, LightCocoDataset):
            for images, classes, _ in served_classes(part):
                distinct, ranks = np.unique(classes, return_inverse=True)
                images, ranks = np.divmod(np.unique(images * len(distinct) + ranks), max(len(distinct), 1))
                yield images + start, distinct[ranks]
        else:
            pairs = {(start + at, each["category_id"]) for at in range(len(part)) for each in part[at]["annotations"]}
            images, classes = np.array(list(pairs), np.int64).reshape(-1, 2).T
            yield images, classes
        start += len(part)


def _filtered(part: Any, filter_empty: bool, min_keypoints: int) -> Any:
    if isinstance(part, LightCocoDataset):
        return part._then(Filter(False, bool(filter_empty), max(min_keypoints, 0)))
    part = build.filter_images_with_only_crowd_annotations(part) if filter_empty else part
    return build.filter_images_with_few_keypoints(part, min_keypoints) if min_keypoints > 0 else part


def _class_stand_ins(parts: list[Any]) -> Iterator[dict[str, Any]]:
    """Records with the same histogram, so that detectron2 prints and checks it in its own way."""
    for part in parts:
        if not isinstance(part, LightCocoDataset):
            yield from part
            continue
        for category, count in class_counts(part).items():
            for done in range(0, count, _STAND_INS_AT_ONCE):
                yield {"annotations": [{"category_id": category}] * min(count - done, _STAND_INS_AT_ONCE)}


def _served(part: Any, proposal_file: str | None) -> Any:
    if isinstance(part, LightCocoDataset):
        return part if proposal_file is None else WithProposals(part, proposal_file)
    return _packed(part if proposal_file is None else build.load_proposals_into_dataset(part, proposal_file))


def _packed(records: list[Any]) -> Any:
    """Pickled into one buffer, as detectron2's loaders do with any list."""
    return DatasetFromList(records, copy=False)
