"""Files and documentation examples for the tests of COCO and its adapters."""

import random
import re

from helpers import ROOT, annotation, document, image, write

CATEGORIES = [
    {"id": 7, "name": "person", "supercategory": "animal", "skeleton": [[1, 2]]},
    {"id": 2, "name": "dog", "supercategory": "animal", "skeleton": [[1, 2]]},
    {"id": 5, "name": "hot dog", "supercategory": "food", "skeleton": [[1, 2]]},
]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference" / page).read_text(encoding="utf-8"), re.DOTALL)


def instances(seed=0, count=30):
    """A well-formed file in no order, with polygons, crowds, keypoints and empty images."""
    chance = random.Random(seed)
    images = [
        image(id, width=chance.choice([24, 64, 80]), height=chance.choice([48, 60]))
        for id in chance.sample(range(1, 500), count)
    ]
    annotations = []
    for id in chance.sample(range(1, 5000), 4 * count):
        owner, category = chance.choice(images[: count * 4 // 5]), chance.choice(CATEGORIES)["id"]
        x, y, width, height = chance.randint(0, 9), chance.uniform(0, 9), chance.randint(4, 14), chance.uniform(4, 30)
        shape = {"segmentation": [[x, y, x + width, y, x + width, y + height, x, y + height / 2]]}
        if chance.random() < 0.1:
            counts = [100, 200, owner["width"] * owner["height"] - 300]
            shape = {"segmentation": {"counts": counts, "size": [owner["height"], owner["width"]]}, "iscrowd": 1}
        points = [value for _ in range(17) for value in (x + chance.randint(0, width), y + chance.randint(0, 4), 2)]
        box = {"bbox": [x, y, width, height], "area": width * height}
        annotations.append(
            annotation(id, owner["id"], category_id=category, keypoints=points, num_keypoints=17, **box, **shape)
        )
    return document(images, annotations, CATEGORIES, info={"year": 2020})


def odd_file(seed):
    """What pycocotools accepts and a column cannot hold: repeats, orphans, mixed types and missing fields."""
    chance = random.Random(seed)

    def some_id(spread):
        number = chance.randrange(-2, spread)
        return chance.choice([number, number, (str(number), float(number), number + 0.5, 2**70 + number)[seed % 4]])

    images = [image(some_id(25), order=order) for order in range(30)]
    annotations = []
    for order in range(120):
        record = annotation(
            some_id(150) if seed % 3 else order,
            some_id(28),
            category_id=some_id(4),
            area=chance.choice([0, 0.1, 16, 100.5, 2**60 + 1, float("inf"), True]),
            iscrowd=chance.choice([0, 0, 1, True, False, 2, None, "1"]),
        )
        if seed % 5 == 0 and chance.random() < 0.05:
            del record[chance.choice(["area", "iscrowd"])]
        annotations.append(record)
    return document(images, annotations, [{"id": some_id(4), "name": f"class {order}"} for order in range(5)])


def write_with_pictures(folder, content):
    """Write `instances.json` and the folder `images`."""
    from PIL import Image

    (folder / "images").mkdir()
    for record in content["images"]:
        picture = Image.new("RGB", (record["width"], record["height"]), (record["id"] % 256, 0, 0))
        picture.save(folder / "images" / record["file_name"])
    return write(folder / "instances.json", content)


def detections(content, field):
    """Imperfect results for bbox, segm or keypoints."""
    from pycocotools import mask

    chance, results = random.Random(1), []
    sizes = {record["id"]: (record["height"], record["width"]) for record in content["images"]}
    for truth in content["annotations"]:
        box = [value + chance.uniform(0, 2) for value in truth["bbox"]]
        x, y, width, height = box
        outline = [x, y, x + width, y, x + width, y + height, x, y + height / 2]
        (rle,) = mask.frPyObjects([outline], *sizes[truth["image_id"]])
        found = {
            "bbox": {"bbox": box},
            "segm": {"segmentation": {**rle, "counts": rle["counts"].decode()}},
            "keypoints": {"keypoints": [value + chance.uniform(0, 1.2) for value in truth["keypoints"]]},
        }[field]
        results.append(
            {"image_id": truth["image_id"], "category_id": truth["category_id"], "score": chance.random(), **found}
        )
    return results
