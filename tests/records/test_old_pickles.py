"""What each release pickled. The files name their store by a relative path."""

import pickle
import shutil

import pytest
from helpers import ROOT, many

import lightcoco


@pytest.fixture(autouse=True)
def frozen(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/frozen/pickles", tmp_path / "pickles"))


def test_the_public_names_of_each_release():
    with open("names.pickles", "rb") as file:
        releases = [pickle.load(file) for _ in range(3)]
    assert list(map(len, releases)) == [17, 19, 19]
    for names in releases:
        assert names == {name: getattr(lightcoco, name) for name in names}


def test_a_dataset_a_coco_object_and_a_batch_of_the_third():
    with open("third.pickle", "rb") as file:
        old = pickle.load(file)
    whole = lightcoco.LightCocoDataset("source.lightcoco", "root", extra_annotation_keys=["tag"])
    for saved in (old, pickle.loads(pickle.dumps(old))):
        assert list(saved["sliced"]) == [whole[4], whole[2], whole[0]]
        assert saved["COCO"].dataset == many(5) and saved["COCO"].getAnnIds(1) == [3, 8, 13]
        assert saved["batch"] == [[1, 2], ["a", "b"]]


def test_mmdets_list_without_its_dataset():
    pytest.importorskip("mmdet")
    with open("mmdet-list.pickle", "rb") as file:
        records = pickle.load(file)
    assert [(each["img_path"], len(each["instances"])) for each in records] == [
        ("images/4.jpg", 3),
        ("images/0.jpg", 3),
    ]
