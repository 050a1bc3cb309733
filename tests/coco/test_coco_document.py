"""Large top-level values: parsed on demand, pickled only when edited, and otherwise as in a dict."""

import copy
import json
import pickle
import tracemalloc

import orjson
import pytest
from helpers import annotation, assert_same, document, image, write

from lightcoco import COCO


def content(count=1000):
    scenes = [{"id": id, "tags": [1, 0.0], "name": f"scene {id}"} for id in range(count)]
    return document([image(1)], [annotation(5, 1)], info={"year": 2020}, scenes=scenes)


@pytest.fixture
def coco(tmp_path):
    return COCO(write(tmp_path / "scenes.json", content()))


def roundtrip(value):
    return pickle.loads(pickle.dumps(value))


def test_nothing_but_asking_parses_it(tmp_path):
    path = write(tmp_path / "scenes.json", content(30_000))
    COCO(path).getImgIds()
    tracemalloc.start()
    try:
        coco = roundtrip(copy.deepcopy(COCO(path)))
        assert list(coco.dataset) == list(content(0))
        assert "scenes" in coco.dataset
        assert coco.loadRes([{"image_id": 1, "bbox": [1, 1, 2, 2], "category_id": 1}]).getAnnIds() == [1]
        unasked = tracemalloc.get_traced_memory()[1]
        assert len(coco.dataset["scenes"]) == 30_000
        assert unasked < tracemalloc.get_traced_memory()[1] / 20
    finally:
        tracemalloc.stop()
    assert len(pickle.dumps(coco)) < 1500


@pytest.mark.parametrize(
    "read",
    [
        "d['scenes'], d['scenes'] is d['scenes']",
        "d.get('scenes'), d.get('none', 3)",
        "d.pop('scenes'), d.pop('scenes', None), list(d)",
        "d.popitem()",
        "d.setdefault('scenes'), d.setdefault('new', 1), list(d)",
        "list(d.values()), list(d.items())",
        "dict(d)",
        "{**d}",
        "dict(**d)",
        "d.copy(), copy.copy(d), copy.deepcopy(d)",
        "d == content(), content() == d, d != content(), d == content(3)",
        "json.dumps(d), json.dumps(d, indent=1)",
        "orjson.dumps(d.copy())",
        "dict(roundtrip(d))",
        *(["d | {'a': 1}", "{'a': 1} | d"] if hasattr(dict, "__or__") else []),
    ],
)
def test_it_reads_as_a_dict(coco, read):
    coco.dataset.update(images=[image(1)], annotations=[annotation(5, 1)])
    assert_same(*(eval(read, {**globals(), "d": each}) for each in (coco.dataset, content())), key_order=True)


def test_code_that_reads_past_its_methods_raises(coco):
    coco.dataset.update(images=[], annotations=[])
    with pytest.raises(TypeError, match="Unparsed"):
        orjson.dumps(coco.dataset)
    assert json.loads(orjson.dumps(dict(coco.dataset)))["scenes"] == content()["scenes"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, roundtrip, lambda coco: roundtrip(copy.deepcopy(coco))])
@pytest.mark.parametrize(
    "edit",
    [
        "d['scenes'].pop()",
        "d['scenes'][500]['tags'][0] = True",
        "d['scenes'][500]['tags'][1] = -0.0",
        "d['scenes'][500]['tags'] = (1, 0.0)",
        "d['scenes'][500]['tags'] = range(2)",
        "d['scenes'][500]['id'] = d['scenes'][500].pop('id')",
        "d['scenes'] = []",
        "d['moved'] = d.pop('scenes')",
        "del d['scenes']",
    ],
)
def test_an_edit_travels(coco, edit, duplicate):
    expected = content()
    for each in (coco.dataset, expected):
        exec(edit, {"d": each})
    assert_same(copy.deepcopy(duplicate(coco).dataset), expected, key_order=True)


def test_a_deep_copy_has_values_of_its_own(coco):
    coco.dataset["scenes"][0]["id"] = "first"
    copy.deepcopy(coco).dataset["scenes"][0]["id"] = "second"
    assert coco.dataset["scenes"][0]["id"] == "first"


def test_a_file_without_one_gives_a_plain_dict(tmp_path):
    assert type(COCO(write(tmp_path / "few.json", content(3))).dataset) is dict
