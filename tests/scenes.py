"""A small dataset with pictures, masks, keypoints, crowds and empty images, for tests that train."""

import random

import numpy as np
from helpers import annotation, document, image, write
from PIL import Image

KEYPOINTS = {"keypoint_names": ["nose", "left", "right"], "keypoint_flip_map": [("left", "right")]}


def write_scenes(folder, name="scenes", count=24, seed=0):
    rng = random.Random(seed)
    images, annotations = [], []
    for id in rng.sample(range(1, 500), count):
        width, height = rng.choice([(64, 48), (48, 64)])
        images.append(image(id, file_name=f"{name}-{id}.png", width=width, height=height))
        pixels = np.random.RandomState(id).randint(0, 255, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(folder / images[-1]["file_name"])
        for _ in range(rng.choice([0, 1, 1, 2, 4])):
            number = rng.choice([int, lambda value: round(value, 2)])
            x, y, w, h = (number(rng.uniform(*limits)) for limits in [(0, 20), (0, 20), (12, 26), (12, 26)])
            fields = {
                "bbox": [x, y, w, h],
                "area": w * h,
                "category_id": rng.choice([3, 3, 3, 3, 7, 7, 20]),
                "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
                "keypoints": [value for _ in range(3) for value in (x + 3, y + 4, rng.choice([0, 0, 2]))],
                "num_keypoints": 1,
            }
            if rng.random() < 0.15:
                fields.update(iscrowd=1, segmentation={"size": [height, width], "counts": [9, 40, width * height - 49]})
            elif rng.random() < 0.1:
                fields["segmentation"] = [[x, y, x + w, y + h]]
            annotations.append(annotation(len(annotations) + 1, id, **fields))
    rng.shuffle(annotations)
    categories = [{"id": 20, "name": "rare"}, {"id": 3, "name": "common"}, {"id": 7, "name": "middling"}]
    return write(folder / f"{name}.json", document(images, annotations, categories, info={}))
