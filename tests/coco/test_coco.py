"""What COCO does besides queries: edits, copies, errors and the methods that it inherits."""

import copy
import json
import pickle

import numpy as np
import pytest
from coco_files import examples, instances
from helpers import annotation, assert_same, document, image, python, write
from pycocotools.coco import COCO as Reference

from lightcoco import COCO


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "instances.json", instances())


@pytest.fixture
def small(tmp_path):
    return COCO(write(tmp_path / "small.json", document([image(1), image(2)], [annotation(5, 1), annotation(6, 1)])))


def test_without_a_file_it_is_the_empty_object(path):
    coco, reference = COCO(), Reference(str(path))
    assert isinstance(coco, Reference)
    assert_same(vars(coco), vars(Reference()))
    coco.dataset = instances()
    coco.createIndex()
    assert_same(vars(coco), vars(reference))
    assert coco.getAnnIds(catIds=7, iscrowd=0) == reference.getAnnIds(catIds=7, iscrowd=0)
    assert coco.loadAnns(coco.getAnnIds())[0] is coco.dataset["annotations"][0]


def test_a_lone_string_is_one_id(tmp_path):
    annotations = [annotation("a1", "007", category_id="cat"), annotation("a2", "007", category_id="c")]
    content = document([image("007"), image("7")], annotations, [{"id": "cat"}, {"id": "c"}])
    coco = COCO(write(tmp_path / "strings.json", content))
    assert coco.getAnnIds("007") == ["a1", "a2"]
    assert coco.getAnnIds("7") == coco.getAnnIds(7) == []
    assert coco.getAnnIds(catIds="cat") == ["a1"]
    assert coco.getImgIds("007") == coco.getImgIds(catIds="cat") == ["007"]
    assert coco.getCatIds(catIds="cat") == ["cat"]
    assert coco.loadAnns("a2") == annotations[1:]
    assert coco.loadImgs(np.str_("007")) == [image("007")]
    assert coco.loadCats("cat") == [{"id": "cat"}]


@pytest.mark.parametrize("kind", [np.int64, np.uint8, np.array, float])
def test_a_lone_number_of_any_type_is_one_id(small, kind):
    assert_same(small.getAnnIds(kind(1)), [5, 6])
    assert small.loadAnns(kind(6)) == [annotation(6, 1)]
    assert small.loadImgs(kind(2)) == [image(2)]
    assert small.loadCats(kind(1)) == [{"id": 1, "name": "thing"}]


def test_its_containers_read_like_lists_and_dicts(small):
    annotations = small.dataset["annotations"]
    assert annotations == [annotation(5, 1), annotation(6, 1)]
    assert annotations[-1] == annotations[::-1][0] == annotation(6, 1)
    assert len(annotations + annotations[:1]) == len(annotations[:1] + annotations) == 3
    assert small.imgs == {1: image(1), 2: image(2)}
    assert small.imgToAnns.get(2) is small.anns.get(9) is None
    assert small.imgToAnns[2] == small.catToImgs[9] == []
    assert json.loads(json.dumps(small.imgToAnns[1])) == annotations
    with pytest.raises(IndexError):
        annotations[2]
    with pytest.raises(KeyError, match="9"):
        small.loadAnns([5, 9])


def test_what_the_caller_does_to_a_list_of_ids_counts(small):
    ids = small.getAnnIds(imgIds=1)
    ids.reverse()
    assert small.loadAnns(ids) == [annotation(6, 1), annotation(5, 1)]
    first, second = small.loadAnns([6, 6])
    assert first is second
    assert small.getAnnIds(imgIds=1) == [5, 6]


def roundtrip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [lambda coco: coco, copy.copy, copy.deepcopy, roundtrip])
def test_reassigned_categories_last(path, duplicate):
    coco = COCO(path)
    coco.cats = dict(sorted(coco.cats.items()))
    coco.dataset["categories"] = sorted(coco.dataset["categories"], key=lambda category: category["id"])
    coco.cats[2]["name"] = "hound"
    twin = duplicate(coco)
    assert twin.getCatIds() == list(twin.cats) == [2, 5, 7]
    assert twin.getCatIds(catNms=["hound"]) == [2]
    assert twin.loadAnns(twin.getAnnIds()) == instances()["annotations"]


def test_another_process_reads_a_pickle(path, tmp_path):
    (tmp_path / "coco.pickle").write_bytes(pickle.dumps(COCO(path)))
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).getAnnIds(catIds=2))"
    assert json.loads(python("-c", code, tmp_path / "coco.pickle").stdout) == Reference(str(path)).getAnnIds(catIds=2)


def test_a_subclass_with_its_own_index_gets_real_records(tmp_path):
    class Panoptic(COCO):
        def createIndex(self):
            for record in self.dataset["annotations"]:
                record["seen"] = True

    coco = Panoptic(write(tmp_path / "panoptic.json", document([image(1)], [{"image_id": 1}])))
    assert coco.dataset["annotations"] == [{"image_id": 1, "seen": True}]


def test_masks_and_info(path, capsys):
    coco, reference = COCO(path), Reference(str(path))
    for id, record in reference.anns.items():
        assert_same(coco.annToRLE(coco.anns[id]), reference.annToRLE(record))
        assert_same(coco.annToMask(coco.anns[id]), reference.annToMask(record))
    capsys.readouterr()
    coco.info()
    assert capsys.readouterr().out == "year: 2020\n"


def test_drawing(path):
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    pictures = []
    for coco in (COCO(path), Reference(str(path))):
        np.random.seed(0)
        figure = pyplot.figure(figsize=(2, 2))
        pyplot.axis([0, 80, 0, 60])
        coco.showAnns(coco.loadAnns(coco.getAnnIds()[:15]), draw_bbox=True)
        figure.canvas.draw()
        pictures.append(np.array(figure.canvas.buffer_rgba()))
        pyplot.close(figure)
    assert_same(*pictures)


def test_the_examples_of_querying_and_editing(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    names = {}
    for example in examples("pycocotools.md")[:2]:
        exec(example, names)
    assert names["masks"][0].shape == (names["image"]["height"], names["image"]["width"])
    assert names["coco"].getAnnIds(iscrowd=1) == [] != COCO(path).getAnnIds(iscrowd=1)
