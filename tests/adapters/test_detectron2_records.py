"""Records and metadata against detectron2's own loaders."""

import uuid

import numpy as np
import pytest
from helpers import VALID_CORPUS, annotation, assert_same, convert_in_pieces, document, image, load, write

pytest.importorskip("detectron2")
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data import datasets as original
from detectron2.data.datasets.coco import load_coco_json
from scenes import write_scenes

import lightcoco.detectron2 as ours
from lightcoco import LightCocoDataset, RecordError

# The real files that detectron2 cannot load, and what lightcoco's refusal names.
REFUSED = {
    **{name: "no COCO document" for name in VALID_CORPUS if "results" in name},
    "tube-video-tracks.json": "holds videos",
    "cocomini-captions.json": "category_id is absent",
    "panopticapi-panoptic.json": "category_id is absent",
    "icevision-ochuman-nested.json": "id is absent",
    "mmdet-coco-sample-missing-keys.json": "ignore = 1",
    "supervisely-categories-not-list.json": "Add the category",
    "tables-no-file-name.json": "file_name is absent",
}


def fresh(prefix="set"):
    return f"{prefix}_{uuid.uuid4().int}"


def assert_registered_alike(function, *arguments, prefix="set", metadata=None, **keywords):
    names = fresh(prefix), fresh(prefix)
    getattr(original, function)(names[0], metadata or {}, *arguments)
    getattr(ours, function)(names[1], metadata or {}, *arguments, **keywords)
    expected, actual = map(DatasetCatalog.get, names)
    assert isinstance(next(actual.origins())[0], LightCocoDataset) and len(expected)
    assert_same(list(actual), expected)
    theirs, mine = ({**MetadataCatalog.get(name).as_dict(), "name": ""} for name in names)
    assert_same(mine, theirs)


@pytest.mark.parametrize("name", sorted(set(VALID_CORPUS) - set(REFUSED)))
def test_real_files_give_detectron2s_records(name, corpus_file):
    path = corpus_file(name)
    expected = load_coco_json(str(path), "root", fresh())
    assert expected
    assert_same(list(LightCocoDataset(path, "root", extra_annotation_keys=[])), expected, key_order=True)


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_real_files_that_detectron2_cannot_load_are_refused(name, corpus_file):
    path = corpus_file(name)
    with pytest.raises((AssertionError, KeyError, TypeError, ValueError)):
        load_coco_json(str(path), "root", fresh())
    with pytest.raises(RecordError, match=REFUSED[name]):
        LightCocoDataset(path, "root", format="detectron2")


@pytest.mark.parametrize("keys", [[], ["area", "tag"], ["segmentation", "id", "image_id"]])
@pytest.mark.parametrize("root", ["", "root", "root/", "/"])
def test_odd_records(tmp_path, keys, root):
    shapes = [[[1, 1, 5, 5]], [[1, 1, 5, 1, 5, 5], [1, 2, 3]], {"size": [8, 8], "counts": [9, 4, 51]}, [], None, {}]
    annotations = [annotation(n, 2, segmentation=shape, tag=[n]) for n, shape in enumerate(shapes)]
    annotations += [
        annotation(10, 1.0, keypoints=[1, 2, 2, 3.5, 4, 0, 7], category_id=5.0, iscrowd=True),
        annotation(11, 1, keypoints=[], ignore=0, bbox=[1, 2.0, 3, float("inf")]),
        {"id": 12, "image_id": 1, "category_id": 5},
        annotation(13, 99, category_id=404, bbox=[], ignore=1),
        annotation(14, 2, category_id=404, segmentation=[[1, 2]]),
    ]
    images = [image(2, width=1), image(1, file_name="/absolute.jpg"), image(2), image(0.5), image(2**70)]
    categories = [{"id": 5, "name": "a"}, {"id": 1, "name": "b"}, {"id": 1, "name": "c"}]
    path = write(tmp_path / "odd.json", document(images, annotations, categories))
    name = fresh()
    expected = load_coco_json(str(path), root, name, keys)
    dataset = LightCocoDataset(convert_in_pieces(path), root, extra_annotation_keys=keys)
    assert_same(list(dataset), expected)
    assert dataset.class_names == MetadataCatalog.get(name).thing_classes


def test_repeated_annotation_ids_are_refused_as_detectron2_does(tmp_path):
    path = write(tmp_path / "a.json", document([image(1), image(2)], [annotation(1, 1), annotation(1, 2)]))
    for module, error in ((original, AssertionError), (ours, RecordError)):
        module.register_coco_instances(name := fresh(), {}, str(path), "")
        with pytest.raises(error, match="not unique"):
            DatasetCatalog.get(name)


def test_register_coco_instances(tmp_path):
    assert_registered_alike("register_coco_instances", str(write_scenes(tmp_path)), str(tmp_path), metadata={"a": 1})


@pytest.mark.parametrize("prefix", ["lvis_v0.5", "lvis_v1", "lvis_v0.5_cocofied"])
def test_register_lvis_instances(tmp_path, prefix):
    pytest.importorskip("lvis")
    images = [image(n, coco_url=f"http://example.org/val2017/{n}.jpg", neg_category_ids=[n]) for n in (3, 1, 2)]
    annotations = [annotation(n, 3 - n % 2, category_id=13 + n, segmentation=[[1, 1, 5, 1, 5, 5]]) for n in range(5)]
    path = write(tmp_path / "lvis.json", document(images, annotations))
    assert_registered_alike("register_lvis_instances", str(path), "coco/", prefix=prefix)


def test_real_lvis(corpus_file):
    pytest.importorskip("lvis")
    assert_registered_alike("register_lvis_instances", str(corpus_file("lvis-val-100.json")), "coco/", prefix="v0.5")


def test_lvis_refuses_rle(tmp_path):
    images = [image(1, coco_url="val/1.jpg")]
    path = write(tmp_path / "a.json", document(images, [annotation(1, 1, segmentation={"counts": "", "size": [1, 1]})]))
    ours.register_lvis_instances(name := fresh("v1"), {}, path, "")
    with pytest.raises(RecordError, match=r"annotations\[0\].segmentation"):
        DatasetCatalog.get(name)


def test_register_coco_panoptic(tmp_path):
    annotations = [
        {"image_id": n, "file_name": f"{n}.png", "segments_info": [{"id": 9, "category_id": c} for c in (1, 200)]}
        for n in (5, 2, 7)
    ]
    path = write(tmp_path / "panoptic.json", document(map(image, (2, 5, 7)), annotations))
    (tmp_path / "5.jpg").touch()
    (tmp_path / "5.png").touch()
    metadata = {"thing_dataset_id_to_contiguous_id": {1: 0}, "stuff_dataset_id_to_contiguous_id": {200: 1}}
    arguments = str(tmp_path), str(tmp_path), str(path), "instances.json"
    assert_registered_alike("register_coco_panoptic", *arguments, metadata=metadata)

    ours.register_coco_panoptic(name := fresh(), {**metadata, "stuff_dataset_id_to_contiguous_id": {}}, *arguments)
    with pytest.raises(RecordError, match=r"annotations\[.\] \(3 in all\).*KeyError\(200\)"):
        DatasetCatalog.get(name)


@pytest.mark.parametrize(
    ("format", "arguments", "images", "points"),
    [("deepsolo", (96, 7), [1], 7), ("deepsolo++", (9,), [2], 9), ("adelaidet", (), [1, 2], None)],
)
def test_register_text_instances_takes_each_projects_arguments(tmp_path, format, arguments, images, points):
    words = [annotation(n, n, bezier_pts=list(range(16)), rec=[fill] * 3) for n, fill in ((1, 0), (2, 96))]
    path = write(tmp_path / "text.json", document([image(1), image(2)], words))
    ours.register_text_instances(name := fresh("train"), {"extra": 1}, path, "root", *arguments, format=format)
    records = list(DatasetCatalog.get(name))
    assert [record["image_id"] for record in records] == images
    instance = records[0]["annotations"][0]
    assert np.shape(instance.get("polyline")) == ((points, 2) if points else ())
    metadata = MetadataCatalog.get(name)
    assert (metadata.evaluator_type, metadata.thing_classes, metadata.extra) == ("text", ["thing"], 1)
    assert load(metadata.json_file)["annotations"] == words


def test_another_projects_arguments_without_its_format_are_refused():
    with pytest.raises(TypeError, match="deepsolo\\+\\+"):
        ours.register_text_instances(fresh(), {}, "a.json", "root", 25)


def test_a_coco_name_may_be_registered_again_with_the_same_metadata(tmp_path):
    path, name = str(write_scenes(tmp_path)), fresh()
    for _ in range(2):
        ours.register_coco_instances(name, {}, path, "root")
    records = DatasetCatalog.get(name)
    assert len(records) == 24 and records.class_names == ["common", "middling", "rare"]
    assert records.path == tmp_path / "scenes.lightcoco"
    assert_same(records.arrays(3), LightCocoDataset(path).arrays(3))
    with pytest.raises(AssertionError, match="json_file"):
        ours.register_coco_instances(name, {}, "another.json", "root")
