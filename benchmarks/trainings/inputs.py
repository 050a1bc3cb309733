"""Writes a dataset in the layout that each project expects. All its pictures are links to a few files."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from jobs import ROOT, Project
from PIL import Image

VALIDATION_IMAGES = 4
_DISTINCT_PICTURES = 7
_SERVED_BYTES = 34_000_000  # `lightcoco run` leaves smaller files to pycocotools


def coco(project: Project, images: int) -> None:
    root = project.datasets / "coco"
    for split, count in (("train2017", images), ("val2017", VALIDATION_IMAGES)):
        _generate("coco", root / f"annotations/instances_{split}.json", root / split, count)
    _pad(root / "annotations/instances_val2017.json")


def roboflow(project: Project, images: int) -> None:
    for split, count in (("train", images), ("valid", VALIDATION_IMAGES)):
        file = project.datasets / f"{split}.json"
        _generate("coco", file, project.datasets / split, count)
        file.rename(project.datasets / split / "_annotations.coco.json")
    _pad(project.datasets / "valid/_annotations.coco.json")


def coco_for_detectron2(project: Project, images: int) -> None:
    """Its built-in `coco_2017_train` insists on COCO's own names and ids."""
    coco(project, images)
    code = "import json, detectron2.data.datasets.builtin_meta as meta; print(json.dumps(meta.COCO_CATEGORIES[:80]))"
    categories = project.ask(code)
    for file in project.datasets.glob("coco/annotations/*.json"):
        document = {**json.loads(file.read_text()), "categories": categories}
        for annotation in document["annotations"]:
            annotation["category_id"] = categories[annotation["category_id"] - 1]["id"]
        file.write_text(json.dumps(document))


def lvis(project: Project, images: int) -> None:
    """Two of the sets that Detic registers."""
    for seed, name in enumerate(("lvis_v1_train_norare", "lvis_v1_train+coco_mask")):
        _generate("coco", project.datasets / f"lvis/{name}.json", project.datasets / "coco", images, seed)


def text(project: Project, images: int) -> None:
    """DeepSolo's `syntext1_96voc` and `ctw1500_test`, with the lexicon and ground truth that its evaluator reads."""
    root = project.datasets
    _generate("syntext", root / "syntext1/annotations/train_96voc.json", root / "syntext1/train_images", images)
    _generate("syntext", root / "ctw1500/test.json", root / "ctw1500/test_images", VALIDATION_IMAGES)
    (root / "ctw1500/weak_voc_new.txt").write_text("word\n")
    (root / "ctw1500/weak_voc_pair_list.txt").write_text("WORD word\n")
    (root / "evaluation").mkdir()
    with zipfile.ZipFile(root / "evaluation/gt_ctw1500.zip", "w") as archive:
        for number in range(1, VALIDATION_IMAGES + 1):
            archive.writestr(f"{number:07d}.txt", "10,10,10,40,90,40,90,10,####word\n")


def yolo(project: Project, images: int) -> None:
    """Ultralytics' layout. It keeps boxes in arrays, so it takes many to fill a heap."""
    root, random = project.datasets, np.random.default_rng(0)
    for split, count in (("train", images), ("val", VALIDATION_IMAGES)):
        _link_pictures(root / "images" / split, count, (64, 48))
        (root / "labels" / split).mkdir(parents=True)
        for number in range(1, count + 1):
            boxes = random.uniform((0.25, 0.25, 0.1, 0.1), (0.75, 0.75, 0.5, 0.5), (30, 4)).round(4).tolist()
            lines = (f"{random.integers(80)} {x} {y} {width} {height}\n" for x, y, width, height in boxes)
            (root / f"labels/{split}/{number:08d}.txt").write_text("".join(lines))
    (root / "data.yaml").write_text(f"path: {root}\ntrain: images/train\nval: images/val\nnc: 80\n")
    # Its first start scans the labels and caches them. Do that now, so that both sides start alike.
    project.ask("import loaders; print(len(loaders.ultralytics()().dataset))")


def _generate(kind: str, file: Path, pictures: Path, count: int, seed: int = 0) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    options = ["--images", str(count), "--seed", str(seed)]
    subprocess.run([sys.executable, ROOT / "tools/generate.py", kind, file, *options], check=True)
    if not pictures.exists():
        _link_pictures(pictures, count, (640, 480))


def _pad(file: Path) -> None:
    """With spaces, so that a few images are evaluated against ground truth that is served as a large file's is."""
    file.write_text(file.read_text().ljust(_SERVED_BYTES))


def _link_pictures(folder: Path, count: int, size: tuple[int, int]) -> None:
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    files = [folder / f"{number:08d}.jpg" for number in range(1, count + 1)]
    for index, file in enumerate(files):
        if index < _DISTINCT_PICTURES:
            Image.fromarray(random.integers(0, 256, (6, 8, 3), dtype=np.uint8)).resize(size).save(file)
        else:
            os.link(files[index % _DISTINCT_PICTURES], file)
