"""Repeat factors, from the index for each part of a dataset that has one."""

from __future__ import annotations

from array import array
from typing import Any, Iterator

import numpy as np
import torch

from lightcoco._containers import SharedList
from lightcoco._detectron2.lists import indexed, readable
from lightcoco._detectron2.training import Joined
from lightcoco._records.dataset import LightCocoDataset
from lightcoco._records.statistics import served_classes


def parts_of(records: Any) -> list[Any]:
    """The same records in pieces, each a LightCocoDataset where one has just those records."""
    if isinstance(records, Joined):
        return records.parts
    if not isinstance(records, SharedList):
        return [records]
    # The script may have changed the list since it was joined, so these are only guesses.
    guesses = getattr(records, "_joined_from", ())
    if sum(length for length, _ in guesses) != len(records):
        guesses = [(len(records), None)]
    parts, start = [], 0
    for length, guess in guesses:
        piece = records.take(range(start, start + length))
        dataset = indexed(piece, guess)
        parts.append(readable(piece) if dataset is None else dataset)
        start += length
    return parts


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
        if isinstance(part, LightCocoDataset) and part._transform is None:
            for images, classes, _ in served_classes(part):
                distinct, ranks = np.unique(classes, return_inverse=True)
                images, ranks = np.divmod(np.unique(images * len(distinct) + ranks), max(len(distinct), 1))
                yield images + start, distinct[ranks]
        else:
            pairs = array("q")
            for at in range(len(part)):
                for category in {each["category_id"] for each in part[at]["annotations"]}:
                    pairs.extend((start + at, int(category)))
            images, classes = np.array(pairs, np.int64).reshape(-1, 2).T
            yield images, classes
        start += len(part)
