"""Real pycocotools, detectron2 and mmengine on top of shared results."""

import copy
import os
import pickle
import tracemalloc

import pytest
from helpers import assert_same, many, on_ranks, python, write
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lightcoco import share
from lightcoco._containers import SharedDict, SharedList


def test_pycocotools_records_are_stored_once_and_evaluate_equally(tmp_path, private_cache):
    path = str(write(tmp_path / "a.json", {**many(400, tag="one of a kind"), "info": {}}))
    ours, real = share(COCO)(path), COCO(path)
    assert (type(ours), type(ours.anns), type(ours.dataset["annotations"])) == (COCO, SharedDict, SharedList)
    assert next(private_cache.rglob("result")).read_bytes().count(b"one of a kind") == 1200
    scores = []
    for coco in (ours, real):
        for annotation in coco.loadAnns(coco.getAnnIds(imgIds=list(range(100)))):
            annotation["bbox"][0] += 4
        found = [{"image_id": n, "category_id": 1, "bbox": [2, 3, 10, 12], "score": n / 400} for n in range(400)]
        evaluation = COCOeval(copy.deepcopy(coco), coco.loadRes(found), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        scores.append(evaluation.stats)
    assert_same(*scores)
    assert_same(list(ours.dataset["annotations"]), real.dataset["annotations"])
    assert ours.imgToAnns[0][0] is ours.anns[0] is ours.dataset["annotations"][0]


def records():
    return [{"id": n, "tags": [], "text": str(n) * 300} for n in range(3000)]


def check_fresh_reads_and_no_private_copy(make, read):
    listed = share(records)()
    listed[3]["tags"].append("before")
    tracemalloc.start()
    dataset = make(listed)
    heap = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert heap < len(pickle.dumps(records())) / 10
    read(dataset, 3)["tags"].append("lost")
    assert (len(dataset), read(dataset, 3)["tags"], read(dataset, -1)["id"]) == (3000, ["before"], 2999)
    return dataset


def test_behind_dataset_from_list():
    data = pytest.importorskip("detectron2.data")
    dataset = check_fresh_reads_and_no_private_copy(data.DatasetFromList, lambda dataset, index: dataset[index])
    saved = pickle.loads(pickle.dumps(dataset))
    saved[3]["tags"].append("lost")
    assert b"lightcoco" not in pickle.dumps(dataset) and saved[3]["tags"] == ["before"]
    imported_later = (
        "import lightcoco; listed = lightcoco.share(lambda: [[n] for n in range(9000)])()\n"
        "from detectron2.data import DatasetFromList; assert type(DatasetFromList(listed)._lst).__name__ == 'FreshList'"
    )
    python("-c", imported_later)


def test_detectron2s_metadata_is_set_in_every_rank_and_compared(tmp_path):
    data = pytest.importorskip("detectron2.data")
    path = str(write(tmp_path / "a.json", many(2000)))

    def rank(name):
        ours = share(data.datasets.load_coco_json)(path, "root", "shared_by_hand")
        metadata = data.MetadataCatalog.get("shared_by_hand")
        assert type(ours) is SharedList and metadata.thing_classes == ["thing"]
        metadata.thing_classes[0] = name
        return share(lambda: data.MetadataCatalog.get("shared_by_hand").thing_classes[0])()

    results, log = on_ranks(lambda: rank("cat"), lambda: rank("dog"))
    assert results == ["cat", "dog"] and "load_coco_json" not in log


def test_metadata_is_compared_however_it_is_read_and_every_kind_of_change_is_repeated():
    data = pytest.importorskip("detectron2.data")

    def change():
        catalog = data.MetadataCatalog
        metadata = catalog.get("changed")
        metadata.edited.append(2)
        del metadata.deleted, metadata.replaced
        metadata.set(replaced=[2], added=None)
        catalog.remove("removed")
        return os.getpid()

    def rank(name):
        catalog = data.MetadataCatalog
        catalog.get("removed").set(size=1)
        catalog.get("changed").set(edited=(edited := [1]), replaced=(replaced := [1]), deleted=1)
        builder = share(change)()
        assert (edited, replaced, "removed" in catalog) == ([1, 2], [1], False)
        assert vars(catalog.get("changed")) == {"name": "changed", "edited": [1, 2], "replaced": [2], "added": None}
        catalog.get("read").set(animal=name)
        return builder, share(lambda: data.MetadataCatalog.get("read").as_dict()["animal"])()

    (first, second), _ = on_ranks(lambda: rank("cat"), lambda: rank("dog"))
    assert first[0] == second[0] and (first[1], second[1]) == ("cat", "dog")


def test_behind_mmengines_serialised_list(private_cache):
    base = pytest.importorskip("mmengine.dataset").BaseDataset

    def make(listed):
        return type("Listed", (base,), {"load_data_list": lambda self: listed})()

    dataset = check_fresh_reads_and_no_private_copy(make, base.get_data_info)
    assert dataset.get_subset([5, 3]).get_data_info(1)["tags"] == ["before"]
    assert len(list(private_cache.rglob("result"))) == 1


def test_mmdets_class_and_its_full_init(tmp_path):
    kind = pytest.importorskip("mmdet.datasets").CocoDataset
    content = many(2000)
    named = {"ann_file": str(write(tmp_path / "a.json", content)), "metainfo": {"classes": ("thing",)}}
    named.update(data_prefix={"img": ""}, pipeline=[lambda record: record])
    real, late = kind(**named), kind(**named, lazy_init=True)
    share(late.full_init)()
    for ours in (share(kind)(**named), late):
        assert type(ours) is kind and not ours.data_bytes.flags.owndata and vars(ours).keys() == vars(real).keys()
        assert_same([ours[n] for n in range(len(ours))], [real[n] for n in range(len(real))])
