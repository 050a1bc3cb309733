"""What COCO refuses or warns of, and that following its advice works."""

import copy
import gzip
import json
import warnings
import zipfile

import pytest
from helpers import annotation, assert_same, document, image, joined, load, write

import lightcoco
from lightcoco import COCO, LightCocoDataset, RecordError


@pytest.fixture
def small(tmp_path):
    return COCO(write(tmp_path / "small.json", document([image(1), image(2)], [annotation(5, 1), annotation(6, 1)])))


def follow(advice, coco):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        exec(str(advice).partition("first run: ")[2], {"coco": coco, "copy": copy})


@pytest.mark.parametrize(
    "edit",
    [
        "coco.anns[9] = {}",
        "del coco.imgs[1]",
        "coco.anns.pop(5)",
        "coco.anns[5]['area'] = 0",
        "coco.anns[5]['ignore'] = 1",
        "coco.imgs[1].update(width=1)",
        "coco.imgToAnns[2].append({})",
        "coco.imgToAnns[1][0].pop('bbox')",
        "coco.catToImgs[1].sort()",
        "coco.dataset['images'].append({})",
        "coco.dataset['images'] += [{}]",
        "for record in coco.dataset['annotations']: record['iscrowd'] = 1",
        "def loadRes():\n for record in coco.dataset['images']: record['width'] = 1\nloadRes()",
    ],
)
def test_an_edit_that_would_be_lost_raises(small, edit):
    with pytest.raises(TypeError, match=r"would not keep the edit.*createIndex") as refusal:
        exec(edit, {"coco": small})
    follow(refusal.value, small)
    exec(edit, {"coco": small})


def test_indexing_warns_that_edits_were_not_kept(small):
    small.loadAnns(5)[0]["category_id"] = 3
    with pytest.warns(UserWarning, match="images and annotations.*was not kept") as caught:
        small.createIndex()
    assert caught[0].filename == __file__
    assert small.getAnnIds(catIds=3) == []
    follow(caught[0].message, small)
    small.loadAnns(5)[0]["category_id"] = 3
    small.createIndex()
    assert small.getAnnIds(catIds=3) == [5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (document([image(1)], [annotation(1, 1), {"image_id": 1}]), r"annotations\[1\].id is absent.*format="),
        (document([image(1)], [{"id": 1, "image_id": 1}]), r"annotations\[0\].category_id is absent.*format="),
        (document([image(1)], [{"id": 1}]), r"annotations\[0\].image_id is absent.*lightcoco.share"),
        (document([image(1), {}], [{"image_id": 1}]), r"images\[1\].id is absent.*lightcoco.share"),
        ({"annotations": [{"image_id": 1}], "categories": []}, r"annotations\[0\].id is absent.*lightcoco.share"),
        (document([], [], [{"name": "x"}]), r"categories\[0\]"),
        (document([], [], ["x"]), r"categories\[0\].*Make it an object"),
        ({"images": [], "annotations": None}, '"annotations" is None'),
        ({"images": [], "categories": None}, '"categories" is None'),
    ],
)
def test_what_pycocotools_cannot_index_is_named(tmp_path, content, message):
    path = write(tmp_path / "bad.json", content)
    with pytest.raises(RecordError, match=f"bad.*{message}") as refusal:
        COCO(path)
    if 'format="coco"' in str(refusal.value):
        assert_same(list(LightCocoDataset(path, format="coco")), joined(content))
    if "lightcoco.share" in str(refusal.value):
        assert lightcoco.share(load)(path) == content


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("items.json", [{"file_name": "a.jpg", "annotations": []}]),
        ("item.jsonl", {"filename": "a.jpg"}),
        ("tracks.json", {"videos": [{"id": 1}], "annotations": [{"id": 1, "video_id": 1}], "categories": []}),
    ],
)
def test_other_shapes_are_sent_to_a_reader_that_takes_them(tmp_path, name, content):
    path = write(tmp_path / name, content)
    with pytest.raises(RecordError, match=r'LightCocoDataset\(path, format="coco"\)'):
        COCO(path)
    assert len(list(LightCocoDataset(path, format="coco"))) == 1


def test_results_go_to_loadres_in_every_form_that_is_refused(small, tmp_path):
    results = [{"image_id": 2, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]
    plain, packed = write(tmp_path / "results.json", results), tmp_path / "packed.json.gz"
    packed.write_bytes(gzip.compress(json.dumps(results).encode()))
    with zipfile.ZipFile(archive := tmp_path / "all.zip", "w") as zipped:
        zipped.write(plain, "results.json")
    expected = small.loadRes(results).anns
    for path in (plain, packed, lightcoco.convert(plain), packed.as_uri(), f"{archive}::results.json"):
        with pytest.raises(RecordError, match="pass this to its loadRes"):
            COCO(path)
        assert_same(small.loadRes(path).anns, expected)
    with pytest.raises(FileNotFoundError):
        small.loadRes(str(tmp_path / "missing.json"))
