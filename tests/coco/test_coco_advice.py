"""What COCO refuses, and that following its advice works."""

import gzip
import json
import zipfile

import pytest
from helpers import annotation, assert_same, document, image, joined, load, write

import lightcoco
from lightcoco import COCO, LightCocoDataset, RecordError


@pytest.fixture
def small(tmp_path):
    return COCO(write(tmp_path / "small.json", document([image(1), image(2)], [annotation(5, 1), annotation(6, 1)])))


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
