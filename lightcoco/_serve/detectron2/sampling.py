"""Repeat factors, from the index for each part of a dataset that has one."""

from __future__ import annotations

from array import array
from typing import Iterator

import numpy as np
import torch

from lightcoco._serve.detectron2.lists import Part, readable
from lightcoco._serve.records.statistics import served_classes


def repeat_factors(parts: list[Part], repeat_thresh: float, sqrt: bool = True) -> torch.Tensor:
    """Each image's factor: that of its rarest class, by the share of images in which the class appears."""
    total = sum(len(part.records) for part in parts)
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


def _distinct_classes(parts: list[Part]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(image index, class) pairs, each once."""
    start = 0
    for part in parts:
        if part.twin is not None:
            for images, classes, _ in served_classes(part.twin):
                distinct, ranks = np.unique(classes, return_inverse=True)
                images, ranks = np.divmod(np.unique(images * len(distinct) + ranks), max(len(distinct), 1))
                yield images + start, distinct[ranks]
        else:
            pairs = array("q")
            for at, record in enumerate(readable(part.records)):
                for category in {each["category_id"] for each in record["annotations"]}:
                    pairs.extend((start + at, int(category)))
            images, classes = np.array(pairs, np.int64).reshape(-1, 2).T
            yield images, classes
        start += len(part.records)
