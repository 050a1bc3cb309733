"""Evaluate with a library that calls itself pycocotools, on our ground truth and on its own. Prints both as JSON.

Arguments: the library, and whether lightcoco is imported "before" or "after" it takes that name.
"""

import copy
import json
import pickle
import sys
from importlib import import_module

import numpy as np

library, order = import_module(sys.argv[1]), sys.argv[2]
if order == "before":
    import_module("lightcoco._serve.coco.api")
library.init_as_pycocotools()


def in_batches(truth, results, kind):
    """As D-FINE and faster-coco-eval's own evaluator for torch do, which differ in how they call loadRes."""
    evaluation = library.COCOeval_faster(truth, iouType=kind, print_function=print, separate_eval=True)
    images, pieces = sorted(truth.getImgIds()), []
    for low in range(0, len(images), 4):
        batch = list(np.unique(images[low : low + 4]))
        own = [result for result in results if result["image_id"] in batch]
        evaluation.cocoDt = truth.loadRes(own) if low % 8 else library.COCO.loadRes(truth, own)
        evaluation.params.imgIds = batch
        evaluation.evaluate()
        pieces.append(np.array(evaluation._evalImgs_cpp).reshape(-1, len(evaluation.params.areaRng), len(batch)))
    evaluation.params.imgIds = images
    evaluation._paramsEval = copy.deepcopy(evaluation.params)
    evaluation._evalImgs_cpp = np.concatenate(pieces, axis=2).ravel().tolist()
    return evaluation


def at_once(truth, results, kind):
    evaluation = library.COCOeval(truth, truth.loadRes(results), kind)
    evaluation.evaluate()
    return evaluation


def observed(opener):
    evaluate = in_batches if hasattr(library, "COCOeval_faster") else at_once
    seen = {"ids": sorted(opener("strings.json").imgs)}
    for kind in ("bbox", "segm", "keypoints"):
        truth = pickle.loads(pickle.dumps(copy.deepcopy(opener("instances.json"))))
        with open(f"{kind}.json") as file:
            evaluation = evaluate(truth, json.load(file), kind)
        evaluation.accumulate()
        evaluation.summarize()
        seen[kind] = list(evaluation.stats)
    return seen


print(json.dumps([observed(import_module("lightcoco").COCO), observed(library.COCO)]))
