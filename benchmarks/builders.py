"""The users' own code that share.py measures: a dataset class like YOLOX's, and a loader that derives arrays."""

from __future__ import annotations

from typing import Any, Callable

import baselines
import numpy as np
from pycocotools.coco import COCO

BLANK_RECORDS = 100_000  # of the empty run: about as many as the workloads have


class Boxes:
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


class Words:
    def __init__(self, path: str) -> None:
        self.records = baselines.record_loader("deepsolo")(path)


BUILDERS: dict[str, Callable[[str], Any]] = {"coco": Boxes, "syntext": Words}


def annotations_in(record: Any) -> int:
    return len(record[0] if isinstance(record, tuple) else record["annotations"])
