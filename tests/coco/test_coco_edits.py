"""The COCO object keeps edits as pycocotools' does, and stays lazy through them."""

import copy
import pickle
import tracemalloc

import pytest
from coco_files import detections, instances
from helpers import annotation, assert_same, document, image, write
from pycocotools.coco import COCO as Reference
from pycocotools.cocoeval import COCOeval

from lightcoco import COCO
from lightcoco._containers import SharedDict, SharedList
from lightcoco._serve.coco import fields
from lightcoco._serve.coco.serving import speed_up
from tools.twin_records import as_a_worker_gets_it


def real(coco):
    return vars(pickle.loads(pickle.dumps(coco)))


def records_held(coco):
    keeper = coco.anns._values._slots.tables[0]
    coco.imgToAnns._values._slots.tables[0].sweep()
    keeper.sweep()
    return len(keeper.held)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "instances.json", instances())


def class_agnostic(record):
    record["category_id"] = 7


def rescaled(record):
    record["bbox"][:] = [2 * each for each in record["bbox"]]


def crowd_marked(record):
    record["iscrowd"] |= record["id"] % 2


@pytest.mark.parametrize("change", [class_agnostic, rescaled, crowd_marked])
def test_edited_ground_truth_is_what_is_evaluated(path, change):
    scores = []
    for coco in (COCO(path), Reference(str(path))):
        for id in coco.getImgIds():
            for record in coco.loadAnns(coco.getAnnIds(imgIds=id)):
                change(record)
        found = [
            {**each, "score": 1} for each in copy.deepcopy(list(coco.dataset["annotations"])) if not each["iscrowd"]
        ]
        evaluation = COCOeval(coco, coco.loadRes(found), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        scores.append(evaluation.stats)
    assert_same(*scores)
    assert scores[0][0] == pytest.approx(1)


def test_repeated_ids_are_not_loaded(tmp_path):
    content = document([image(1), image(1, width=2)], [annotation(1, 1), annotation(1, 1, tag=2), annotation("x", 3)])
    path = write(tmp_path / "repeated.json", content)
    coco = COCO(path)
    assert type(coco.anns) is type(coco.imgs) is SharedDict and records_held(coco) == 0
    assert_same(real(coco), vars(Reference(str(path))), key_order=True)


def test_a_filtered_list_is_indexed_without_holding_its_records(path, monkeypatch):
    monkeypatch.setattr(fields, "_FEW", 10)
    pair = COCO(path), Reference(str(path))
    for coco in pair:
        coco.dataset["annotations"] = [each for each in coco.dataset["annotations"] if each["category_id"] != 2]
        coco.dataset["annotations"][3]["category_id"] = 2
        coco.createIndex()
    assert_same(real(pair[0]), vars(pair[1]), key_order=True)
    assert pair[0].anns[pair[0].dataset["annotations"][0]["id"]] is pair[0].dataset["annotations"][0]
    del pair[0].dataset["annotations"]
    assert records_held(pair[0]) == 0


def test_a_subclass_index_runs_on_the_stored_records(path):
    class Marking(COCO):
        def createIndex(self):
            for record in self.dataset["annotations"]:
                record["seen"] = True
            super().createIndex()

    coco = Marking(path)
    assert records_held(coco) == 0 and all(record["seen"] for record in coco.anns.values())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, as_a_worker_gets_it])
def test_copies_hold_no_records_and_are_independent(path, duplicate):
    coco, (first, second, *_) = COCO(path), instances()["annotations"]
    coco.anns[first["id"]]["bbox"][0] = "before"
    twin = duplicate(coco)
    twin.anns[second["id"]]["bbox"][0] = "after"
    assert records_held(twin) == 0
    assert [each["bbox"][0] for each in twin.dataset["annotations"][:2]] == ["before", "after"]
    assert coco.dataset["annotations"][1] == second


def test_queries_read_no_record_until_a_field_that_matters_is_edited(path, monkeypatch):
    class Quick(Reference):
        getAnnIds = getattr(Reference.getAnnIds, "__wrapped__", Reference.getAnnIds)

    speed_up(Quick)
    coco, reference = Quick(), Reference(str(path))
    vars(coco).update(vars(COCO(path)))
    for each in (coco, reference):
        each.dataset["annotations"][0].pop("segmentation")
    with monkeypatch.context() as patch:
        patch.setattr(SharedList, "__iter__", None)
        assert coco.getAnnIds(catIds=2, areaRng=[0, 99]) == reference.getAnnIds(catIds=2, areaRng=[0, 99]) != []
        assert coco.getImgIds() == reference.getImgIds()
    for each in (coco, reference):
        each.dataset["annotations"][0]["category_id"] = 99
    assert coco.getAnnIds(catIds=99) == reference.getAnnIds(catIds=99) != []


def test_results_share_the_images_as_in_pycocotools(path):
    coco = COCO(path)
    first, second = (load(coco, detections(instances(), "bbox")) for load in (Reference.loadRes, COCO.loadRes))
    assert all(first.imgs[id] is second.imgs[id] is coco.imgs[id] for id in coco.getImgIds())


def test_indexing_results_does_not_ask_where_each_image_came_from(path, monkeypatch):
    """DETR does this for every batch."""
    coco = COCO(path)
    results = coco.loadRes(detections(instances(), "bbox"))
    monkeypatch.setattr(fields, "_FEW", 0)
    monkeypatch.setattr(SharedList, "extend", lambda *_: pytest.fail("the images were looked up one by one"))
    results.createIndex()
    assert list(results.imgs.values()) == results.dataset["images"]


def test_a_large_top_level_list_is_not_parsed_whole(tmp_path):
    scenes = [{"id": id, "tags": [1, 0.0], "name": f"scène ] {id}"} for id in range(20_000)]
    content = document([image(1)], [annotation(5, 1)], scenes=[*scenes, 7, "]", None, []])
    path = write(tmp_path / "scenes.json", content, ensure_ascii=False, indent=1)
    COCO(path)
    tracemalloc.start()
    coco = copy.deepcopy(COCO(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert type(coco.dataset) is dict and peak < 500_000
    for each in (coco.dataset, content):
        each["scenes"][500]["tags"][1] = -0.0
    assert_same(real(as_a_worker_gets_it(coco))["dataset"], content, key_order=True)
