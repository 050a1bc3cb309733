"""What commands.py does through lightcoco's functions: making the inputs of its tools, and `lightcoco.edit`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import probe

import lightcoco

RESULTS_PER_IMAGE = 5


def prepare(file: str) -> dict[str, Any]:
    """Make the store, its halves, and a store of results for its images. Returns the names that the commands use."""
    coco = lightcoco.COCO(lightcoco.convert(file, "in.lightcoco"))
    lightcoco.split("in.lightcoco", {"a.lightcoco": 0.5, "b.lightcoco": 0.5})
    ids, (first, second) = coco.getImgIds(), [*coco.dataset["categories"], {"name": "renamed"}][:2]
    results = [
        {"image_id": id, "category_id": first["id"], "bbox": [n, 2.25, 30.5, 40.75], "score": n / RESULTS_PER_IMAGE}
        for id in ids
        for n in range(RESULTS_PER_IMAGE)
    ]
    Path("results.json").write_text(json.dumps(results))
    lightcoco.convert("results.json")
    return {"image": ids[0], "first": first["name"], "second": second["name"]}


def widen(source: str, output: str) -> None:
    def change(record: dict[str, Any]) -> dict[str, Any]:
        for each in record["annotations"]:
            each["bbox"][2] += 1
        return record

    lightcoco.edit(source, output, change)


def damage(source: str, output: str) -> None:
    def change(record: dict[str, Any]) -> dict[str, Any]:
        for each in record["annotations"]:
            del each["iscrowd"]
            each["area"] = 0
        return record

    lightcoco.edit(source, output, change)


if __name__ == "__main__":
    probe.answer(globals())
