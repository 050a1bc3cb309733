"""The real evaluators, with a store as the ground truth."""

import copy

import numpy as np
import pytest
from helpers import assert_same, convert_in_pieces, write
from pycocotools.coco import COCO as Reference
from pycocotools.cocoeval import COCOeval
from test_coco_support import detections, examples, instances

from lightcoco import COCO

KINDS = ["bbox", "segm", "keypoints"]


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "instances.json", instances())


def evaluated(truth, results, kind, evaluator=COCOeval):
    evaluation = evaluator(truth, results, kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 0 < evaluation.stats[0] < 1
    return evaluation


def expected(path, kind):
    truth = Reference(str(path))
    return evaluated(truth, truth.loadRes(detections(instances(), kind)), kind)


@pytest.mark.parametrize("kind", KINDS)
def test_cocoeval_gives_identical_numbers(path, kind):
    coco = COCO(convert_in_pieces(path, block=8192, shard=32768))
    actual, reference = evaluated(coco, coco.loadRes(detections(instances(), kind)), kind), expected(path, kind)
    assert_same(actual.stats, reference.stats)
    for name in ("precision", "recall", "scores"):
        assert_same(actual.eval[name], reference.eval[name])


@pytest.mark.parametrize("kind", KINDS)
def test_loaded_results_are_the_same(path, kind):
    actual, reference = (coco.loadRes(detections(instances(), kind)) for coco in (COCO(path), Reference(str(path))))
    assert_same(vars(actual), vars(reference), key_order=True)


def test_results_loaded_as_detr_does(path):
    coco = copy.deepcopy(COCO(path))
    results = Reference.loadRes(coco, detections(instances(), "segm"))
    assert_same(evaluated(coco, results, "segm").stats, expected(path, "segm").stats)


@pytest.mark.parametrize("kind", KINDS)
def test_detectron2s_fast_evaluation(path, kind):
    evaluator = pytest.importorskip("detectron2.evaluation.fast_eval_api").COCOeval_opt
    actual, reference = (
        evaluated(coco, coco.loadRes(detections(instances(), kind)), kind, evaluator)
        for coco in (COCO(path), Reference(str(path)))
    )
    assert_same(actual.stats, reference.stats)


@pytest.mark.parametrize("library", ["pycocotools.cocoeval", "hotcoco", "faster_coco_eval"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_examples_of_evaluation(path, monkeypatch, library, kind):
    pytest.importorskip(library)
    monkeypatch.chdir(path.parent)
    write(path.parent / "results.json", detections(instances(), kind))
    (example,) = (example for example in examples("pycocotools.md") if library in example)
    names = {"coco": COCO(path)}
    exec(example.replace('"bbox"', repr(kind)), names)
    reference = expected(path, kind).stats
    np.testing.assert_allclose(names["evaluation"].stats[: len(reference)], reference, atol=1e-9)
