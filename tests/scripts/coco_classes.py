"""Gives each file to each installed COCO class, and prints all that comes of it. Says on stderr which were served."""

import contextlib
import copy
import hashlib
import io
import json
import os
import re
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

CLASSES = ["pycocotools.coco:COCO", "faster_coco_eval:COCO", "xtcocotools.coco:COCO", "lvis:LVIS"]
TABLES = ["dataset", "anns", "imgs", "cats", "imgToAnns", "catToImgs", "img_ann_map", "cat_img_map"]


def show(label, make):
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            coco = make()
            state = [type(coco).__name__, sorted(vars(coco)), [getattr(coco, table, None) for table in TABLES]]
            if type(coco.dataset.get("annotations", [])) is not list:
                print(f"served {label}{' lazily' * (type(coco.anns) is not dict)};", file=sys.stderr)
        except Exception as error:
            state = [type(error).__name__, str(error)]
    text = re.sub(r"t=[\d.]+s", "", printed.getvalue())
    digest = hashlib.md5(ascii(state).encode()).hexdigest()
    print(
        label,
        state[0],
        digest,
        ascii(text),
        [str(each.message)[:20] for each in warned if each.category is UserWarning],
    )


def filtered(kind):
    coco = kind("plain.json")
    coco.dataset["annotations"] = [each for each in coco.dataset["annotations"] if each["id"] % 3]
    coco.createIndex() if hasattr(coco, "createIndex") else coco._create_index()
    return coco


def evaluated(kind, evaluator):
    truth = copy.deepcopy(kind("plain.json"))
    found = [{**each, "score": each["id"] % 7 / 7} for each in copy.deepcopy(truth.loadAnns(truth.getAnnIds()[::2]))]
    evaluation = evaluator(truth, truth.loadRes(found), "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert 0 < evaluation.stats[0] < 1
    print(list(evaluation.stats))
    return truth


def main():
    kinds = {}
    for module, name in (each.split(":") for each in CLASSES):
        if find_spec(package := module.partition(".")[0]):
            kinds[package] = getattr(import_module(module), name)
    for package, kind in kinds.items():
        for file in sys.argv[1:]:
            show(f"{package} {file}", lambda: kind(file))  # noqa: B023
        show(f"{package} by Path", lambda: kind(Path("plain.json")))  # noqa: B023
        show(f"{package} indexed again", lambda: filtered(kind))  # noqa: B023

    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    show("evaluated", lambda: evaluated(COCO, COCOeval))
    real_load, real_index = json.load, COCO.createIndex
    with mock.patch("json.load", lambda file: {**real_load(file), "hooked": True}):
        show("a patched json", lambda: COCO("plain.json"))
    with mock.patch.object(COCO, "createIndex", lambda self: (real_index(self), self.anns.popitem())):
        show("a patched class", lambda: COCO(annotation_file="plain.json"))
    show("unpatched again", lambda: COCO(annotation_file="plain.json"))
    os.rename("plain.json", "renamed.json")
    show("renamed", lambda: COCO("plain.json"))
    os.rename("renamed.json", "plain.json")
    if "faster_coco_eval" in kinds:
        import faster_coco_eval

        faster_coco_eval.init_as_pycocotools()
        kind, evaluator = import_module("pycocotools.coco").COCO, import_module("pycocotools.cocoeval").COCOeval
        show("in pycocotools' place", lambda: evaluated(kind, evaluator))


if __name__ == "__main__":
    if "lightcoco" in sys.modules:
        import_module("lightcoco._run.pycocotools").SMALLEST = 5000  # to keep the files small
    main()
