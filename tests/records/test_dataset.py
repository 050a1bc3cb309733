"""LightCocoDataset as a sequence, its filters, and how it travels between processes."""

import copy
import gc
import pickle

import numpy as np
import pytest
from helpers import ROOT, annotation, assert_same, convert_in_pieces, document, image, joined, load, many, python, write
from hypothesis import given, settings
from hypothesis import strategies as st

import lightcoco
from lightcoco import LightCocoDataset, RecordError


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return convert_in_pieces(write(tmp_path_factory.mktemp("dataset") / "a.json", many(20)))


def ids(dataset):
    return [record.get("image_id", record.get("id")) for record in dataset]


def test_the_default_record(tmp_path):
    categories = [{"id": 9007199254740993, "name": "y"}, {"id": 9007199254740992, "name": "x"}]
    word = annotation(7, 2, category_id=9007199254740993, rec=[1, 2], bbox=[1, 1.0, 4.5, 4])
    dataset = LightCocoDataset(write(tmp_path / "a.json", document([image(2), image(1)], [word], categories)), "root")
    assert ids(dataset) == [1, 2] and dataset.class_names == ["x", "y"]
    record = dataset[1]
    assert record["annotations"][0].pop("bbox_mode") == 1
    instance = {"category_id": 1, "bbox": [1, 1.0, 4.5, 4], "iscrowd": 0, "rec": [1, 2]}
    assert_same(
        record, {"file_name": "root/2.jpg", "height": 48, "width": 64, "image_id": 2, "annotations": [instance]}
    )


def test_indices(store):
    dataset = LightCocoDataset(store, transform=lambda record: record["image_id"])
    assert (dataset[-1], dataset[np.int32(3)], dataset[np.uint64(4)], dataset[np.array(5)]) == (19, 3, 4, 5)
    assert list(reversed(dataset)) == list(range(19, -1, -1))
    for index in (20, -21, 2**70):
        with pytest.raises(IndexError, match="20 images"):
            dataset[index]
    with pytest.raises(TypeError):
        dataset[1.0]
    assert repr(dataset[:5]) == f"LightCocoDataset({str(store)!r}, format='detectron2', images=5)"


@settings(max_examples=60)
@given(slices=st.lists(st.slices(25), min_size=1, max_size=3), filter_empty=st.booleans())
def test_slices_are_those_of_a_list(store, slices, filter_empty):
    dataset, expected = LightCocoDataset(store, filter_empty=filter_empty), list(range(20))
    for each in slices:
        dataset, expected = dataset[each], expected[each]
    assert ids(dataset) == ids(pickle.loads(pickle.dumps(dataset))) == expected


def test_records_are_fresh(store):
    dataset = LightCocoDataset(store)
    before = copy.deepcopy(dataset[0])
    dataset[0]["annotations"][0]["bbox"].clear()
    assert dataset[0] == before


def test_no_object_is_kept_for_a_record(tmp_path):
    dataset = LightCocoDataset(write(tmp_path / "a.json", many(5000)), filter_empty=True)
    dataset[0]
    gc.collect()
    before = len(gc.get_objects())
    assert sum(1 for _ in dataset) == 5000
    assert len(gc.get_objects()) - before < 200
    assert len(pickle.dumps(dataset)) < 2000


@pytest.mark.parametrize("format", ["coco", "detectron2"])
def test_filters(tmp_path, format):
    annotations = [
        annotation(1, 1, keypoints=[1, 1, 2, 5, 5, 0]),
        annotation(2, 2, iscrowd=True, keypoints=[1, 1, 1, 1, 1, 2]),
        annotation(3, 3, keypoints=[1, 1, 1]),
        annotation(4, 3, keypoints=[1, 1, 2]),
        annotation(5, 5, segmentation=[[1, 2, 3, 4]], keypoints=[1, 1, 2] * 2),
    ]
    store = convert_in_pieces(write(tmp_path / "a.json", document(map(image, range(1, 6)), annotations)))
    unusable = [5] if format == "coco" else []  # only detectron2 drops a polygon of two points
    assert ids(LightCocoDataset(store, format=format, filter_empty=True)) == [1, 3, *unusable]
    assert ids(LightCocoDataset(store, format=format, min_keypoints=2)) == [2, 3, *unusable]
    assert ids(LightCocoDataset(store, format=format, filter_empty=True, min_keypoints=2)) == [3, *unusable]


def test_string_ids_and_repeated_images(tmp_path):
    images = [image("cam_07"), image("7", width=1), image("007"), image("7")]
    content = document(images, [annotation(1, "7"), annotation(2, "007"), annotation(3, 7)])
    store = convert_in_pieces(write(tmp_path / "a.json", content))
    assert [(each["image_id"], each["width"]) for each in LightCocoDataset(store)] == [
        ("007", 64),
        ("7", 64),
        ("cam_07", 64),
    ]
    plain = LightCocoDataset(store, format="coco", filter_empty=True)
    assert_same(list(plain), joined(content)[1:])
    assert [len(plain.arrays(index)["boxes"]) for index in range(3)] == [1, 1, 1]


def test_arrays_are_the_stores_columns(tmp_path):
    annotations = [annotation(1, 1, bbox=[0.1, 2, 3, 4], iscrowd=1, category_id=300), {"image_id": 1}]
    dataset = LightCocoDataset(write(tmp_path / "a.json", document([image(2), image(1)], annotations)), format="coco")
    arrays = dataset.arrays(1)
    np.testing.assert_array_equal(arrays["boxes"], [[0.1, 2, 3, 4], [np.nan] * 4])
    np.testing.assert_array_equal(arrays["areas"], [120, np.nan])
    assert (arrays["category_ids"].tolist(), arrays["iscrowd"].tolist()) == ([300, -1], [1, 0])
    assert not any(values.flags.writeable for values in arrays.values())
    assert dataset.arrays(0)["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("images", "fields", "message"),
    [
        ([image(1)], {"category_id": 4}, r"annotations\[0\].category_id = 4 .*categories"),
        ([image(1)], {"bbox": []}, r"annotations\[0\].bbox = \[\]"),
        ([image(1)], {"bbox": None}, r"annotations\[0\].bbox = None"),
        ([image(1)], {"ignore": 1}, r"annotations\[0\].ignore = 1"),
        ([image(1)], {"segmentation": [1, 1, 5, 1, 5, 5]}, "wrap a flat one in a list"),
        ([image(1)], {"segmentation": {"counts": [1, -2], "size": [1, 1]}}, r"annotations\[0\].segmentation"),
        ([image(1)], {"keypoints": [[1, 2, 2]]}, r"annotations\[0\].keypoints"),
        ([{"id": 1, "width": 1, "height": 1}], {}, r"images\[0\].file_name is absent"),
        ([{"id": 1, "file_name": "a.jpg"}], {}, "a width and a height"),
        ([image(1), image("a")], {}, "cannot be sorted"),
    ],
)
def test_what_would_fail_in_an_epoch_fails_at_construction(tmp_path, images, fields, message):
    path = write(tmp_path / "a.json", document(images, [annotation(1, 1, **fields)]))
    with pytest.raises(RecordError, match=message):
        LightCocoDataset(path)
    assert LightCocoDataset(path, format="coco")[0]["annotations"] == [annotation(1, 1, **fields)]


def test_a_box_that_float64_would_round_is_not_in_the_index(tmp_path):
    annotations = [annotation(1, 1), annotation(2, 1, bbox=[2**53 + 1, 0, 1, 1])]
    boxes = LightCocoDataset(write(tmp_path / "a.json", document([image(1)], annotations))).arrays(0)["boxes"]
    np.testing.assert_array_equal(boxes, [[2, 3, 10, 12], [np.nan] * 4])


@pytest.mark.parametrize("numbers", [4, 6, 255, 256, 257, 258, 70_001, 70_002])
def test_polygons_of_any_length_are_counted_exactly(tmp_path, numbers):
    annotations = [annotation(n, n, segmentation=[[1] * (numbers + n % 2)]) for n in range(4)]
    path = write(tmp_path / "a.json", document(map(image, range(4)), annotations), separators=(",", ":"))
    usable = [n for n in range(4) if (numbers + n) % 2 == 0 and numbers >= 6]
    assert ids(LightCocoDataset(path, filter_empty=True)) == usable


def test_wrong_options(store):
    with pytest.raises(ValueError, match="format is one of"):
        LightCocoDataset(store, format="yolo")
    with pytest.raises(TypeError, match="a list of keys"):
        LightCocoDataset(store, extra_annotation_keys="rec")


def test_it_works_without_torch_and_detectron2(store):
    script = (
        "import sys; sys.modules.update(torch=None, detectron2=None); import lightcoco\n"
        "print(lightcoco.LightCocoDataset(sys.argv[1])[3]['annotations'][0]['bbox_mode'])"
    )
    assert python("-c", script, store).stdout == "1\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_every_start_method(store, method, monkeypatch):
    data = pytest.importorskip("torch.utils.data")
    monkeypatch.chdir(store.parent)
    dataset = LightCocoDataset(store.name, format="coco")[2:]
    monkeypatch.chdir("/")
    assert isinstance(dataset, data.Dataset)
    loader = data.DataLoader(dataset, 4, num_workers=2, collate_fn=lightcoco.collate, multiprocessing_context=method)
    assert [record for batch in loader for record in batch] == joined(many(20))[2:]


@pytest.mark.parametrize(
    "name", ["text-deepsolo-ic15-train-96voc.json", "fastercocoeval-val2014-100.json", "lvis-val-100.json"]
)
def test_real_files_in_the_coco_format(corpus_file, name):
    path = corpus_file(name)
    assert_same(list(LightCocoDataset(path, format="coco")), joined(load(path)))


def test_four_ranks_with_two_workers_each_read_everything_once(tmp_path):
    pytest.importorskip("torch")
    path = write(tmp_path / "a.json", many(101))
    python(ROOT / "tests/scripts/read_on_ranks.py", path, tmp_path, 4)
    seen = [record for rank in range(4) for record in load(tmp_path / f"rank{rank}.json")["records"]]
    assert_same(*(sorted(records, key=lambda record: record["id"]) for records in (seen, joined(load(path)))))
