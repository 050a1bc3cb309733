"""What scripts do with pycocotools' COCO objects. It knows nothing of lightcoco, and prints a line for each."""

import contextlib
import copy
import hashlib
import io
import json
import multiprocessing
import sys

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

TABLES = ("dataset", "anns", "imgs", "cats", "imgToAnns", "catToImgs")


def show(label, *values):
    print(label, hashlib.md5(repr(values).encode()).hexdigest(), file=sys.__stdout__, flush=True)


def show_all(label, coco):
    show(label, [getattr(coco, table) for table in TABLES])


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except (KeyError, TypeError) as error:
        return type(error)


class Aliased(COCO):
    def __init__(self, annotation_file=None):
        super().__init__(annotation_file=annotation_file)
        self.by_image = self.imgToAnns


class OwnIndex(COCO):
    def createIndex(self):
        self.imgs = {each["file_name"]: each for each in self.dataset["images"]}


class Slimmed:
    """As YOLOX's dataset."""

    def __init__(self, file):
        self.coco = COCO(file)
        self.coco.dataset.pop("info", None)
        for each in self.coco.dataset["images"]:
            each.pop("width")
        for each in self.coco.dataset["annotations"]:
            each.pop("area")
        self.boxes = [[each["bbox"] for each in self.coco.imgToAnns[id]] for id in self.coco.getImgIds()]


def main():
    for file in sys.argv[2:]:
        coco = outcome(COCO, file)
        if coco not in (KeyError, TypeError):
            show_all(file, coco)
            ids = coco.getImgIds()[:9]
            show(file, outcome(coco.getAnnIds, ids, iscrowd=False), outcome(coco.loadAnns, coco.getAnnIds(ids)))

    coco = Aliased(sys.argv[1])
    show("kinds", type(coco), isinstance(coco.anns, dict), type(coco.imgToAnns[3]), coco.by_image is coco.imgToAnns)
    for key in (3, 3.0, "3", -1, None, [3]):
        show(f"look-up of {key}", [outcome(getattr(coco, table).__getitem__, key) for table in TABLES])
    show("queries", coco.getAnnIds(catIds=2, areaRng=[0, 500]), coco.getImgIds(catIds=[1, 2]), len(coco.imgToAnns))
    for each in coco.loadAnns(coco.getAnnIds(imgIds=coco.getImgIds()[::2])):
        each["category_id"] = 1
        each["bbox"][0] += 1
    coco.imgToAnns[5].pop()
    coco.imgToAnns[6][0]["tag"] = "six"
    coco.catToImgs[1].append(-1)
    del coco.imgs[7], coco.anns[8]
    show_all("edited", coco)
    twin = copy.deepcopy(coco)
    twin.anns[9]["tag"] = "twin"
    show_all("deep copy", twin)
    show("as JSON", json.dumps(coco.dataset), json.dumps(coco.imgToAnns, indent=1))
    worker = multiprocessing.get_context("spawn").Process(target=show_all, args=("in a worker", coco))
    worker.start()
    worker.join()
    coco.createIndex()
    show_all("indexed again", coco)

    truth = COCO(sys.argv[1])
    found = [{**each, "id": 0, "score": each["id"] % 7 / 7} for each in coco.dataset["annotations"][::3]]
    evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(found)), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert 0 < evaluation.stats[0] < 1
    show_all(evaluation.stats.tolist(), truth)
    show_all("an index of its own", OwnIndex(sys.argv[1]))
    slimmed = Slimmed(sys.argv[1])
    show_all(slimmed.boxes[:2], slimmed.coco)
    print("served:", type(truth.anns) is not dict, type(slimmed.coco.anns) is not dict, file=sys.stderr)


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints times
        main()
