"""The users' own datasets that the benchmarks build. Each keeps a list of `records`."""

from __future__ import annotations

import json
from collections import defaultdict
from math import comb
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from torch.utils.data import Dataset

POINTS = 25


class Boxes(Dataset):
    """Keeps pycocotools' index without the outlines, and a list with an array of boxes for each image."""

    def __init__(self, path: str, size: int = 640) -> None:
        self.coco = COCO(path)
        for annotation in self.coco.dataset["annotations"]:
            annotation.pop("segmentation", None)
        self.ids, self.classes = self.coco.getImgIds(), sorted(self.coco.getCatIds())
        self.records = [self._record(self.coco.loadImgs(id)[0], size) for id in self.ids]

    def _record(self, image: dict[str, Any], size: int) -> tuple[Any, ...]:
        height, width, rows = image["height"], image["width"], []
        for annotation in self.coco.loadAnns(self.coco.getAnnIds(imgIds=[image["id"]], iscrowd=False)):
            left, top, across, down = annotation["bbox"]
            annotation["clean_bbox"] = [max(0, left), max(0, top), min(width, left + across), min(height, top + down)]
            rows.append([*annotation["clean_bbox"], self.classes.index(annotation["category_id"])])
        boxes, scale = np.zeros((len(rows), 5)), size / max(height, width)
        boxes[:] = rows or 0
        boxes[:, :4] *= scale
        return boxes, (height, width), (int(height * scale), int(width * scale)), image["file_name"]


class Indexed(Dataset):
    """Calls `json.load` itself, and keeps an index of the annotations by image."""

    def __init__(self, path: str) -> None:
        with open(path) as file:
            content = json.load(file)
        by_image = defaultdict(list)
        for annotation in content["annotations"]:
            by_image[annotation["image_id"]].append(annotation)
        self.records = [{**image, "annotations": by_image[image["id"]]} for image in content["images"]]


class Words(Dataset):
    """Each word has three arrays, as DeepSolo derives them. This works an image at a time, and so is much quicker."""

    def __init__(self, path: str) -> None:
        with open(path) as file:
            content = json.load(file)
        steps = np.linspace(0, 1, POINTS)[:, None]
        basis = np.hstack([comb(3, k) * steps**k * (1 - steps) ** (3 - k) for k in range(4)])
        words = defaultdict(list)
        for word in content["annotations"]:
            words[word["image_id"]].append(word)
        self.records = [{**image, "annotations": _derived(words[image["id"]], basis)} for image in content["images"]]


def _derived(words: list[dict[str, Any]], basis: np.ndarray) -> list[dict[str, Any]]:
    controls = np.reshape([word["bezier_pts"] for word in words], (len(words), 2, 4, 2))
    top, bottom = controls[:, 0], controls[:, 1, ::-1]
    sides = np.stack([basis @ top, basis @ bottom], axis=2)
    curves = zip(words, (top + bottom) / 2, sides.reshape(len(words), 2 * POINTS, 2), sides.mean(2))
    return [
        {"bbox": word["bbox"], "text": word["rec"], "beziers": a.copy(), "boundary": b.copy(), "polyline": c.copy()}
        for word, a, b, c in curves
    ]
