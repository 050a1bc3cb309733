"""Registers one file in many ways, as forks of detectron2 do, and reports what the catalog gives for each."""

import functools
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

from detectron2.data import DatasetCatalog
from detectron2.data.datasets import coco

FOLDER = Path(sys.argv[1])
FILE = str(FOLDER / "train/scenes.json")


def load_coco_json(json_file, image_root, dataset_name):
    """A fork that drops only the smallest box of the whole file."""
    records = coco.load_coco_json(json_file, image_root, dataset_name)
    for record in records:
        record["annotations"] = [each for each in record["annotations"] if each["bbox"][2] > 1]
    return records


def by_path(json_file, image_root, dataset_name):
    return coco.load_coco_json(json_file, "train_images" if "/train/" in json_file else image_root, dataset_name)


def by_rare_key(json_file, image_root, dataset_name):
    records = coco.load_coco_json(json_file, image_root, dataset_name, ["difficult"])
    return [record for record in records if not any([each.pop("difficult") for each in record["annotations"]])]  # noqa: C419


path_fork, key_fork = (SimpleNamespace(load_coco_json=loader) for loader in (by_path, by_rare_key))


def tagged(records):
    for record in records:
        record["source"] = 1
    return records


LOADERS = {
    "plain": lambda: coco.load_coco_json(FILE, "root", "plain", ["area"]),
    "partial": functools.partial(coco.load_coco_json, FILE, "root", dataset_name="partial"),
    "fork": lambda: load_coco_json(FILE, "root", "fork"),
    "by path": lambda: path_fork.load_coco_json(FILE, "root", "by path"),
    "rare key": lambda: key_fork.load_coco_json(FILE, "root", "rare key"),
    "cached": functools.lru_cache(None)(lambda: coco.load_coco_json(FILE, "root", "cached")),
    "left": lambda: coco.load_coco_json(FILE, "root", "left"),
    "edited": lambda: tagged(coco.load_coco_json(FILE, "root", "edited")),
    "derived": lambda: tagged(DatasetCatalog.get("plain")),
    "unnamed": lambda: coco.load_coco_json(FILE, "root"),
    "custom": lambda: [{"file_name": "a.jpg"}],
}
report = {}
for name, loader in LOADERS.items():
    DatasetCatalog.register(name, loader)
    DatasetCatalog.get(name)
    dataset = DatasetCatalog.get(name)
    report[name] = {"kind": type(dataset).__name__, "records": list(dataset)}
(FOLDER / f"rank{os.environ.get('RANK', '')}.json").write_text(json.dumps(report, default=repr))
