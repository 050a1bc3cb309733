"""Write a seeded annotation file with the shape of a real one, in constant memory.

    python tools/generate.py syntext train_96voc.json --images 500
    python tools/generate.py coco train.json --shuffle

At full size, `syntext` has the 94,723 images of Curved SynText part 1, and `coco` the 118,287 of COCO train2017.
"""

from __future__ import annotations

import argparse
import json
from itertools import chain, islice
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Iterator, NamedTuple, TextIO

import numpy as np

Record = Dict[str, Any]

WIDTH, HEIGHT = 640, 480
_BATCH = 4096
_BLANK, _WORD_LENGTH = 96, 25


def _boxes(random: np.random.Generator, largest: tuple[int, int]) -> np.ndarray:
    sizes = random.uniform(8, largest, (_BATCH, 2))
    return np.hstack([random.random((_BATCH, 2)) * ((WIDTH, HEIGHT) - sizes), sizes])


def _words(random: np.random.Generator) -> Iterator[Record]:
    boxes = _boxes(random, (160, 48)).round()
    along = np.concatenate([np.linspace(0, 1, 4), np.linspace(1, 0, 4)])
    controls = boxes[:, None, :2] + boxes[:, None, 2:] * np.stack([along, np.arange(8) // 4], axis=1)
    controls[:, [1, 2, 5, 6], 1] += random.normal(0, 4, (_BATCH, 1))
    curves = (controls + random.uniform(-1, 1, controls.shape)).reshape(_BATCH, 16).round(2)
    for box, curve, length in zip(boxes.tolist(), curves.tolist(), random.integers(0, 13, _BATCH).tolist()):
        rec = random.integers(0, _BLANK - 1, length).tolist() + [_BLANK] * (_WORD_LENGTH - length)
        yield {"area": box[2] * box[3], "bbox": box, "category_id": 1, "iscrowd": 0, "bezier_pts": curve, "rec": rec}


def _things(random: np.random.Generator) -> Iterator[Record]:
    for box in _boxes(random, (240, 200)).round(2):
        shape: Any
        if crowd := random.random() < 0.012:
            shape = {"counts": random.multinomial(WIDTH * HEIGHT, [1 / 401] * 401).tolist(), "size": [HEIGHT, WIDTH]}
        else:
            angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(4, 50)))
            outline = box[:2] + box[2:] * (1 + np.stack([np.cos(angles), np.sin(angles)], axis=1)) / 2
            shape = [outline.round(2).ravel().tolist()]
        area, category = float(box[2] * box[3] * np.pi / 4), int(random.integers(1, 81))
        yield {
            "segmentation": shape,
            "area": area,
            "iscrowd": int(crowd),
            "bbox": box.tolist(),
            "category_id": category,
        }


class Profile(NamedTuple):
    images: int
    per_image: float
    classes: list[str]
    batch: Callable[[np.random.Generator], Iterator[Record]]


PROFILES = {
    "syntext": Profile(94_723, 12.0, ["text"], _words),
    "coco": Profile(118_287, 7.27, [f"class {number}" for number in range(1, 81)], _things),
}


def generate(kind: str, path: Path, images: int | None = None, shuffle: bool = False, seed: int = 0) -> Path:
    profile, random = PROFILES[kind], np.random.default_rng(seed)
    count = profile.images if images is None else images
    per_image = random.poisson(random.gamma(3, profile.per_image / 3, count))
    owners = np.repeat(np.arange(1, count + 1, dtype=np.int32), per_image)
    if shuffle:
        random.shuffle(owners)
    shapes = chain.from_iterable(iter(lambda: profile.batch(random), None))
    with open(path, "w", encoding="utf-8") as file:
        categories = [{"id": number, "name": name} for number, name in enumerate(profile.classes, 1)]
        file.write(f'{{"licenses": [], "info": {{}}, "categories": {json.dumps(categories)}, "images": ')
        _dump(
            file,
            ({"file_name": f"{n:08d}.jpg", "height": HEIGHT, "width": WIDTH, "id": n} for n in range(1, count + 1)),
        )
        file.write(', "annotations": ')
        _dump(
            file,
            ({**shape, "id": n, "image_id": int(owner)} for n, (owner, shape) in enumerate(zip(owners, shapes), 1)),
        )
        file.write("}")
    return path


def _dump(file: TextIO, records: Iterable[Record]) -> None:
    file.write("[")
    for number, batch in enumerate(iter(lambda: list(islice(records, _BATCH)), [])):
        file.write(", " * bool(number) + json.dumps(batch)[1:-1])
    file.write("]")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=PROFILES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--images", type=int, help="default: the full size")
    parser.add_argument("--shuffle", action="store_true", help="do not group annotations by image, as in COCO")
    parser.add_argument("--seed", type=int, default=0)
    generate(**vars(parser.parse_args()))
