"""Random queries to lightcoco's COCO and to pycocotools': the same values, types and order."""

import pickle
import random

import numpy as np
import pytest
from coco_files import instances, odd_file
from helpers import VALID_CORPUS, assert_same, convert_in_pieces, write
from pycocotools.coco import COCO as Reference

from lightcoco import COCO, RecordError
from tools.generate import generate


def real(value):
    return pickle.loads(pickle.dumps(value))


def outcome(coco, method, arguments):
    try:
        return getattr(coco, method)(**arguments)
    except (KeyError, TypeError) as error:
        return type(error)


def queries(reference, chance):
    def some(known, lone=True):
        picked = [chance.choice(known) if known and chance.random() < 0.95 else -77 for _ in range(chance.randrange(5))]
        if picked and all(type(id) is int and abs(id) < 2**63 for id in picked):
            return chance.choice([picked, tuple(picked), np.array(picked), picked[0] if lone else picked])
        return picked

    images = [*reference.imgs, *reference.imgToAnns]
    categories, annotations = [*reference.cats, *reference.catToImgs], list(reference.anns)
    names = [category.get("name") for category in reference.cats.values()]
    areas = [0, 0.1, 1e10, 2**60, *(record.get("area", 0) for record in list(reference.anns.values())[:20])]
    for _ in range(40):
        filters = {
            "imgIds": some(images),
            "catIds": some(categories),
            "areaRng": [chance.choice(areas), chance.choice(areas)],
            "iscrowd": chance.choice([0, 1, True, False, 2]),
        }
        yield "getAnnIds", {name: value for name, value in filters.items() if chance.random() < 0.5}
        listing = {name: value for name, value in filters.items() if chance.random() < 0.3}
        listing["imgIds"] = [chance.choice(images)] if images else []
        yield "getAnnIds", listing
        if isinstance(listed := outcome(reference, "getAnnIds", listing), list):
            yield "loadAnns", {"ids": listed}
        yield "getImgIds", {"imgIds": some(images), "catIds": some(categories)}
        yield "getCatIds", {"catNms": some(names), "catIds": some(categories)}
        yield "getCatIds", {"supNms": chance.choice(["animal", ["food"]])}
        yield "loadAnns", {"ids": some(annotations)}
        yield "loadAnns", {"ids": reference.getAnnIds(imgIds=some(images, lone=False)[:3]) if annotations else []}
        yield "loadImgs", {"ids": some(images)}
        yield "loadCats", {"ids": some(categories)}


def assert_agree(coco, reference, seed=0):
    assert_same(real(coco.dataset), reference.dataset, "dataset", key_order=True)
    for name in ("anns", "imgs", "cats", "imgToAnns", "catToImgs"):
        actual, expected = getattr(coco, name), getattr(reference, name)
        assert len(actual) == len(expected), name
        assert_same(list(actual), list(expected), name)
        assert_same(real(actual), expected, name, key_order=True)
        for key in (*range(-3, 30), *map(str, range(5)), None):
            assert (key in actual) == (key in expected), (name, key)
    for method, arguments in queries(reference, random.Random(seed)):
        if method == "loadAnns" and np.size(arguments["ids"]) > 200:
            arguments["ids"] = arguments["ids"][:200]
        actual, expected = outcome(coco, method, arguments), outcome(reference, method, arguments)
        assert_same(actual, expected, f"{method}({arguments})", key_order=True)


def assert_agree_or_both_refuse(path):
    try:
        reference = Reference(str(path))
    except (KeyError, TypeError, AssertionError):
        with pytest.raises(RecordError):
            COCO(path)
    else:
        assert_agree(COCO(path), reference)


@pytest.mark.parametrize("name", VALID_CORPUS)
def test_real_files(corpus_file, name):
    assert_agree_or_both_refuse(corpus_file(name))


@pytest.mark.parametrize(
    "name",
    [
        "string-ids",
        "id-types-differ",
        "repeated-annotation-ids",
        "no-annotation-ids",
        "empty-results",
        "huge-category-id",
        "annotation-id-zero",
        "mixed-values",
        "nested-table-names",
    ],
)
def test_hard_cases(corpus_file, name):
    assert_agree_or_both_refuse(corpus_file(f"{name}.json", "cases"))


@pytest.mark.parametrize("seed", range(12))
def test_repeats_orphans_and_mixed_types(tmp_path, seed):
    path = write(tmp_path / "odd.json", odd_file(seed))
    store = convert_in_pieces(path, compression="zstd" if seed > 7 else None)
    assert_agree(COCO(store), Reference(str(path)), seed)


@pytest.mark.parametrize(("kind", "shuffle"), [("coco", True), ("syntext", False)])
def test_generated_files(tmp_path, kind, shuffle):
    path = generate(kind, tmp_path / "generated.json", images=40, shuffle=shuffle)
    assert_agree(COCO(convert_in_pieces(path, chunk=8192, block=16384, shard=65536)), Reference(str(path)))


@pytest.mark.parametrize("key", ["images", "annotations", "categories"])
@pytest.mark.parametrize("absent", [True, False])
def test_a_list_that_is_absent_or_empty(tmp_path, key, absent):
    content = {**instances(count=5), key: []}
    if absent:
        del content[key]
    path = write(tmp_path / "part.json", content)
    assert_agree(COCO(path), Reference(str(path)))
