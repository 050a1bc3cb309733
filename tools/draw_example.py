"""Draw the README's picture with `lightcoco.show`, from images and annotations that are generated here.

python tools/draw_example.py docs/images/show.png
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterator

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask

import lightcoco
from lightcoco._serve.records.text import CurveSampler
from lightcoco._tools.inspect.draw import font

Record = Dict[str, Any]

WIDTH, HEIGHT = 960, 720
JOINTS = "head neck left_elbow left_hand right_elbow right_hand hip left_knee left_foot right_knee right_foot".split()  # noqa: SIM905
BONES = [[1, 2], [2, 3], [3, 4], [2, 5], [5, 6], [2, 7], [7, 8], [8, 9], [7, 10], [10, 11]]
CATEGORIES = [
    *({"id": number, "name": name} for number, name in enumerate(("text", "house", "tree", "sheep"), 1)),
    {"id": 5, "name": "person", "keypoints": JOINTS, "skeleton": BONES},
]


def _box(points: np.ndarray, margin: int = 0) -> list[float]:
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    return [*low.tolist(), *(high - low).tolist()]


def signs(picture: Image.Image) -> Iterator[Record]:
    picture.paste("#27364b", (0, 0, WIDTH, HEIGHT))
    for word, half_height, spine in (
        ("HARBOUR", 52, [(150, 300), (340, 90), (620, 90), (810, 300)]),
        ("Coffee", 42, [(310, 410), (420, 410), (540, 410), (650, 410)]),
        ("open-daily", 36, [(190, 590), (400, 710), (560, 510), (770, 610)]),
    ):
        controls = np.array(spine, float)
        for letter, t in zip(word, (np.arange(len(word)) + 0.5) / len(word)):
            centre = np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]) @ controls
            dx, dy = np.array([(1 - t) ** 2, 2 * t * (1 - t), t**2]) @ np.diff(controls, axis=0)
            glyph = Image.new("L", (200, 200))
            ImageDraw.Draw(glyph).text((100, 100), letter, 255, font(int(1.7 * half_height)), "mm")
            x, y = centre.astype(int) - 100
            picture.paste("white", (x, y, x + 200, y + 200), glyph.rotate(-np.degrees(np.arctan2(dy, dx)), 3))
        along = np.gradient(controls, axis=0)
        up = half_height * along[:, ::-1] * (1, -1) / np.hypot(*along.T)[:, None]
        curves = np.concatenate([controls + up, (controls - up)[::-1]]).round(1)
        rec = [ord(letter) - 32 for letter in word] + [96] * (25 - len(word))
        (outline,) = CurveSampler(50).sample(curves.reshape(1, 16).tolist())[1]
        yield {"category_id": 1, "bbox": _box(outline), "bezier_pts": curves.ravel().tolist(), "rec": rec}


def farm(picture: Image.Image) -> Iterator[Record]:
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 430, WIDTH, HEIGHT), "#4d6b45")
    for category, colour, outline in (
        (2, "#b5654a", [90, 480, 90, 290, 60, 290, 260, 130, 460, 290, 430, 290, 430, 480]),
        (3, "#24492f", [720, 490, 720, 420, 600, 420, 690, 280, 640, 280, 745, 90, 850, 280, 800, 280, 890, 420, 770,
                        420, 770, 490]),
    ):  # fmt: skip
        pen.polygon(outline, colour)
        yield {"category_id": category, "segmentation": [outline], "bbox": _box(np.reshape(outline, (-1, 2)))}
    pen.rectangle((225, 360, 295, 480), "#5b3426")
    flock = Image.new("L", picture.size)
    for x, y in ((250, 590), (370, 570), (430, 610), (570, 585)):
        for part in ((x, y, x + 100, y + 60), (x + 85, y - 8, x + 122, y + 26)):
            ImageDraw.Draw(flock).ellipse(part, 255)
        for leg in (x + 22, x + 68):
            ImageDraw.Draw(flock).rectangle((leg, y + 45, leg + 10, y + 80), 255)
    picture.paste("#f2efe6", (0, 0, WIDTH, HEIGHT), flock)
    rle = mask.encode(np.asfortranarray(np.array(flock) > 0, np.uint8))
    shape = {"size": rle["size"], "counts": rle["counts"].decode()}
    yield {"category_id": 4, "iscrowd": 1, "segmentation": shape, "bbox": mask.toBbox(rle).tolist()}


def dancers(picture: Image.Image) -> Iterator[Record]:
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 560, WIDTH, HEIGHT), "#6f6353")
    for pose in (
        [260, 160, 260, 240, 340, 210, 390, 120, 180, 300, 120, 360, 260, 410, 320, 510, 320, 630, 210, 520, 160, 630],
        [680, 190, 670, 270, 750, 320, 830, 280, 590, 280, 540, 200, 650, 430, 750, 470, 820, 560, 630, 540, 620, 650],
    ):
        joints = np.reshape(pose, (-1, 2))
        for bone in BONES:
            pen.line(joints[np.subtract(bone, 1)].ravel().tolist(), "#2c2f3d", 36)
        for joint, radius in zip(joints, [48] + [18] * 10):
            pen.ellipse([*(joint - radius).tolist(), *(joint + radius).tolist()], "#2c2f3d")
        keypoints = np.column_stack([joints, np.full(len(joints), 2)]).ravel().tolist()
        yield {"category_id": 5, "keypoints": keypoints, "bbox": _box(joints, 52)}


def draw_example(output: Path) -> None:
    images, annotations = [], []
    with tempfile.TemporaryDirectory() as folder:
        for number, scene in enumerate((signs, farm, dancers), 1):
            picture, name = Image.new("RGB", (WIDTH, HEIGHT), "#7f9db8"), f"{scene.__name__}.png"
            annotations += [{**annotation, "image_id": number} for annotation in scene(picture)]
            images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
            picture.save(Path(folder, name))
        source = Path(folder, "example.json")
        source.write_text(json.dumps({"images": images, "annotations": annotations, "categories": CATEGORIES}))
        lightcoco.show(source, output, images=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    draw_example(parser.parse_args().output)
