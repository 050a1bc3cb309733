"""The real evaluators, with a store as the ground truth."""

import copy
import json
from importlib import import_module

import numpy as np
import pytest
from coco_files import detections, examples, instances
from helpers import ROOT, assert_same, convert_in_pieces, python, write
from pycocotools.coco import COCO as Reference
from pycocotools.cocoeval import COCOeval

from lightcoco import COCO

KINDS = ["bbox", "segm", "keypoints"]
CLASSES = {
    "pycocotools": [("pycocotools.coco", "COCO"), ("pycocotools.cocoeval", "COCOeval")],
    "faster_coco_eval": [("faster_coco_eval", "COCO"), ("faster_coco_eval", "COCOeval_faster")],
}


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


@pytest.mark.parametrize("form", [list, lambda _: np.empty((0, 7)), lambda file: file, str])
def test_no_results_are_an_empty_set(path, form):
    coco, file = COCO(path), write(path.with_name("none.json"), [])
    results = coco.loadRes([] if form is list else form(file))
    assert (results.getAnnIds(), results.getImgIds(), results.cats) == ([], coco.getImgIds(), coco.cats)
    evaluation = COCOeval(coco, results, "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == 0


@pytest.mark.parametrize("library", CLASSES)
@pytest.mark.parametrize("kind", KINDS)
def test_our_records_in_a_plain_object(path, library, kind):
    pytest.importorskip(library)
    plain, evaluator = (getattr(import_module(module), name) for module, name in CLASSES[library])
    stats = []
    for source in (COCO(path), Reference(str(path))):
        part = plain()
        part.dataset = {
            **source.dataset,
            "images": source.dataset["images"][:],
            "annotations": [record for id in source.imgs for record in source.imgToAnns[id] if record["area"] > 50],
        }
        part.createIndex()
        stats.append(evaluated(part, part.loadRes(detections(instances(), kind)), kind, evaluator).stats)
    assert_same(*stats)


@pytest.mark.parametrize(
    ("library", "order"),
    [("faster_coco_eval", "before"), ("faster_coco_eval", "after"), ("ultrafast_pycocotools", "after")],
)
def test_a_library_that_takes_pycocotools_name(path, library, order):
    pytest.importorskip(library)
    for kind in KINDS:
        write(path.with_name(f"{kind}.json"), detections(instances(), kind))
    content = instances()
    for record in content["images"]:
        record["id"] = str(record["id"])
    write(path.with_name("strings.json"), content)
    output = python(ROOT / "tests/scripts/evaluate_in_batches.py", library, order, cwd=path.parent).stdout
    ours, theirs = json.loads(output.splitlines()[-1])
    assert ours == theirs
    assert all(0 < theirs[kind][0] < 1 for kind in KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_detectron2s_fast_evaluation(path, kind):
    evaluator = pytest.importorskip("detectron2.evaluation.fast_eval_api").COCOeval_opt
    actual, reference = (
        evaluated(coco, coco.loadRes(detections(instances(), kind)), kind, evaluator)
        for coco in (COCO(path), Reference(str(path)))
    )
    assert_same(actual.stats, reference.stats)


def run_example(module, path, kind, monkeypatch, library=None):
    """Run the page's example that imports from `module`, for this kind of result and perhaps with another library."""
    monkeypatch.chdir(path.parent)
    write(path.parent / "results.json", detections(instances(), kind))
    (example,) = (example for example in examples("pycocotools.md") if f"from {module} import" in example)
    example = example.replace(module, library or module).replace("bbox", kind)
    if library == "faster_coco_eval":
        example = example.replace("import COCO, COCOeval", "import COCO, COCOeval_faster as COCOeval")
    names = {"coco": COCO(path)}
    exec(example, names)
    return names


def assert_scores_agree(stats, path, kind):
    reference = expected(path, kind).stats
    np.testing.assert_allclose(stats[: len(reference)], reference, atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_the_example_of_evaluation(path, monkeypatch, kind):
    names = run_example("pycocotools.cocoeval", path, kind, monkeypatch)
    assert_same(names["evaluation"].stats, expected(path, kind).stats)


@pytest.mark.parametrize("library", ["ultrafast_pycocotools", "hotcoco", "faster_coco_eval"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_recipe_for_large_evaluations(path, monkeypatch, library, kind):
    pytest.importorskip(library)
    names = run_example("ultrafast_pycocotools", path, kind, monkeypatch, library)
    assert names["COCO"] is import_module(library).COCO
    assert_scores_agree(names["stats"], path, kind)


def test_the_recipe_for_vernier(path, monkeypatch):
    pytest.importorskip("vernier")
    assert_scores_agree(run_example("vernier.instance", path, "bbox", monkeypatch)["stats"], path, "bbox")


@pytest.mark.parametrize("kind", KINDS)
def test_faster_coco_eval_takes_our_object(path, kind):
    evaluator, coco = pytest.importorskip("faster_coco_eval").COCOeval_faster, COCO(path)
    results = coco.loadRes(detections(instances(), kind))
    assert_scores_agree(evaluated(coco, results, kind, evaluator).stats, path, kind)


@pytest.mark.parametrize("library", ["ultrafast_pycocotools", "hotcoco"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_deep_copy_for_a_library_that_needs_real_lists(path, library, kind):
    module = pytest.importorskip(library)
    truth = module.COCO(copy.deepcopy(COCO(path).dataset))
    results = truth.loadRes(str(write(path.with_name("results.json"), detections(instances(), kind))))
    assert_scores_agree(evaluated(truth, results, kind, module.COCOeval).stats, path, kind)
