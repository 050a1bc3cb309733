"""How records are built and held without lightcoco."""

from __future__ import annotations

import json
import pickle
import runpy
from importlib.util import find_spec
from math import comb
from typing import Any, Callable, Sequence

import numpy as np
from pycocotools.coco import COCO

CUSTOM_KEYS = ["bezier_pts", "rec"]
VOC_SIZE, NUM_POINTS = 96, 25
HAS_DETECTRON2 = find_spec("detectron2") is not None


class PackedList:
    """Records pickled into one buffer, which a forked worker can read without copying it."""

    def __init__(self, data: Any, ends: Any) -> None:
        self.data, self.ends = data, ends

    @classmethod
    def of(cls, records: Sequence[Any]) -> PackedList:
        pickles = [pickle.dumps(record, -1) for record in records]
        return cls(np.frombuffer(b"".join(pickles), np.uint8), np.cumsum([len(each) for each in pickles]))

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self.data[self.ends[index - 1] if index else 0 : self.ends[index]].data)


class Queried:
    """pycocotools as torchvision uses it."""

    def __init__(self, api: Any) -> None:
        self.api, self.ids = api, sorted(api.getImgIds())

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        id = self.ids[index]
        return {**self.api.loadImgs([id])[0], "annotations": self.api.loadAnns(self.api.getAnnIds(imgIds=[id]))}


def packed(records: list[Any]) -> Any:
    if not HAS_DETECTRON2:
        return PackedList.of(records)
    from detectron2.data import DatasetFromList

    return DatasetFromList(records, copy=False)


def record_loader(format: str, text_loader: str | None = None) -> Callable[[str], list[Any]]:
    """A function from a file to its list of records. Whatever it needs is imported here, outside the timing."""
    if format == "lines":
        return _parsed_lines
    if format == "deepsolo":
        if text_loader is None:
            return _text_records
        load_text_json = runpy.run_path(text_loader)["load_text_json"]
        return lambda path: load_text_json(path, "", "train", voc_size_cfg=VOC_SIZE, num_pts_cfg=NUM_POINTS)
    if not HAS_DETECTRON2:
        return lambda path: list(Queried(COCO(path)))
    from detectron2.data.datasets import load_coco_json

    return lambda path: load_coco_json(path, "", "coco_train", CUSTOM_KEYS)


def _parsed_lines(path: str) -> list[Any]:
    """As mmdet reads ODVG."""
    with open(path) as file:
        return [json.loads(line) for line in file]


def _text_records(path: str) -> list[Any]:
    """Stands in for DeepSolo's loader: the same arrays, derived word by word."""
    steps = np.linspace(0, 1, NUM_POINTS)[:, None]
    basis = np.hstack([comb(3, k) * steps**k * (1 - steps) ** (3 - k) for k in range(4)])
    records = []
    for record in Queried(COCO(path)):
        words = []
        for word in record["annotations"]:
            if set(word["rec"]) != {VOC_SIZE}:
                top, bottom = np.reshape(word["bezier_pts"], (2, 4, 2))
                sides = np.stack([basis @ top, basis @ bottom[::-1]], axis=1)
                curves = {
                    "beziers": (top + bottom[::-1]) / 2,
                    "boundary": sides.reshape(-1, 2),
                    "polyline": sides.mean(1),
                }
                words.append({"category_id": 0, "bbox": word["bbox"], "text": word["rec"], **curves})
        if words:
            records.append({**record, "annotations": words})
    return records
