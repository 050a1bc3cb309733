"""Each adapter, with its real library, on a source and a store behind a URL."""

import json
import uuid

import pytest
from helpers import assert_same, many, write
from servers import http_server, settle

import lightcoco

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")


@pytest.fixture(params=["a.json?sig=1", "a.lightcoco"])
def served(request, tmp_path):
    """The file, and the URL of it or of its store."""
    path = settle(write(tmp_path / "a.json", many(5)))
    lightcoco.convert(path)
    with http_server(tmp_path) as server:
        yield path, f"{server.url}/{request.param}"


def test_detectron2(served):
    pytest.importorskip("detectron2")
    from detectron2.data import DatasetCatalog
    from detectron2.data.datasets.coco import load_coco_json
    from detectron2.evaluation import COCOEvaluator

    from lightcoco.detectron2 import register_coco_instances

    path, url = served
    for url_or_file in (url, url, path.as_uri()):  # the second time, it has changed
        register_coco_instances(name := uuid.uuid4().hex, {}, url_or_file, "root")
        assert_same(list(DatasetCatalog.get(name)), load_coco_json(str(path), "root", uuid.uuid4().hex))
        truth = COCOEvaluator(name, distributed=False)._coco_api
        assert list(truth.dataset["annotations"]) == json.loads(path.read_text())["annotations"]
        lightcoco.convert(settle(write(path, many(7)), 50))


def test_torchvision(served):
    datasets = pytest.importorskip("torchvision.datasets")
    from lightcoco.torchvision import CocoDetection

    ours, theirs = CocoDetection("root", served[1]), datasets.CocoDetection("root", str(served[0]))
    assert list(map(ours._load_target, ours.ids)) == list(map(theirs._load_target, theirs.ids))


def test_mmdet(served):
    datasets = pytest.importorskip("mmdet.datasets")
    from lightcoco.mmdet import CocoDataset

    options = {"data_root": "root", "data_prefix": {"img": "images"}, "metainfo": {"classes": ("thing",)}}
    theirs = datasets.CocoDataset(ann_file=str(served[0]), **options)
    for url in (served[1], served[0].as_uri()):
        ours = CocoDataset(ann_file=url, **options)
        assert_same(*([each.get_data_info(index) for index in range(5)] for each in (ours, theirs)))


def test_results(served):
    path, url = served
    results = [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]
    write(path.with_name("results.json"), results)
    found = lightcoco.COCO(url).loadRes(url.rpartition("/")[0] + "/results.json")
    assert found.anns == lightcoco.COCO(path).loadRes(results).anns
