import json

import numpy as np
import pytest
from helpers import ROOT, VALID_CORPUS, annotation, convert_in_pieces, document, image, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask
from quick import command

import lightcoco
from lightcoco._tools.validate.faults import ERRORS, WARNINGS
from lightcoco._tools.values import run_lengths

NAN, INF = float("nan"), float("inf")
PERSON = {"id": 1, "name": "person", "keypoints": ["head", "foot"]}
WORD = {"bezier_pts": list(range(16)), "rec": [1, 2, 96, 96]}


def findings(path, level=None, **options):
    return {f["kind"]: f for f in lightcoco.validate(path, **options)["findings"] if level in (None, f["level"])}


def counts(path, level=None, **options):
    return {kind: finding["count"] for kind, finding in findings(path, level, **options).items()}


def without(record, key):
    return {name: value for name, value in record.items() if name != key}


def rle(height, width):
    return {
        "size": [height, width],
        "counts": mask.encode(np.eye(height, width, dtype="u1", order="F"))["counts"].decode(),
    }


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("annotation-id-zero", "id", 0),
        ("missing-annotation-id", "id", ...),
        ("orphan-annotation", "image_id", 9),
        ("unknown-category", "category_id", 9),
        ("missing-category", "category_id", ...),
        ("missing-area", "area", ...),
        *(("zero-area", "area", area) for area in (0, -5.0)),
        *(("missing-field", "iscrowd", value) for value in (..., None, "0")),
        *(("missing-field", field, ...) for field in ("num_keypoints", "keypoints")),
        ("category-types-differ", "category_id", "1"),
        ("wrong-alphabet", "rec", [1, 2, 37, 37]),
        ("ignored-annotation", "ignore", 1),
        ("missing-box", "bbox", ...),
        *(("box-not-numbers", "bbox", box) for box in ([], None, [1, 2, 3], [1, 2, "3", 4], "abcd")),
        *(("box-not-finite", "bbox", [1, 2, value, 4]) for value in (NAN, INF, 10**400)),
        ("box-negative", "bbox", [9, 9, -3, 4]),
        ("box-negative", "bbox", [9, 9, -3, 4, 30]),
        ("box-not-finite", "bbox", [9, 9, 3, 4, NAN]),
        ("rotated-box", "bbox", [9, 9, 3, 4, -30]),
        ("rotated-box", "attributes", {"rotation": 60.0}),
        *(("missing-mask", "segmentation", shape) for shape in (..., [], None)),
        ("box-empty", "bbox", [1, 2, 0, 4]),
        ("box-outside-image", "bbox", [60, 2, 6, 4]),
        ("box-outside-image", "bbox", [2, -2, 6, 4]),
        ("short-polygon", "segmentation", [[1, 1, 5, 1, 5, 5], [1, 1, 5, 5]]),
        ("odd-polygon", "segmentation", [[1, 1, 5, 1, 5, 5, 7]]),
        ("bad-segmentation", "segmentation", [1, 1, 5, 1, 5, 5]),
        ("bad-segmentation", "segmentation", [[1, 1, 5, 1, 5, "5"]]),
        ("bad-segmentation", "segmentation", [[1, 1, 5, 1, 5, NAN]]),
        ("bad-segmentation", "segmentation", {"size": [48, 64], "counts": "not RLE \ud800"}),
        ("bad-segmentation", "segmentation", {"counts": "0"}),
        ("rle-size", "segmentation", rle(64, 48)),
        ("rle-size", "segmentation", {**rle(48, 63), "size": [48, 64]}),
        ("rle-size", "segmentation", {"size": [48, 64], "counts": [5, 5]}),
        *(("keypoint-count", "keypoints", points) for points in ([1, 1, 2], [1] * 7, [NAN] * 6, [[1, 1, 2]] * 2)),
        ("num-keypoints", "num_keypoints", 2),
        *(("bad-curve", "bezier_pts", curve) for curve in (..., [1] * 14, [NAN] * 16, ["1"] * 16)),
        *(("rec-length", "rec", rec) for rec in (..., [1, 96, 96], "word")),
        *(("rec-vocabulary", "rec", [code, 2, 96, 96]) for code in (97, -1, 1.5, "a", [1], NAN)),
    ],
)
def test_one_fault_gives_one_finding(tmp_path, kind, field, value):
    pose = {"keypoints": [1, 1, 2, 0, 0, 0], "num_keypoints": 1}
    good = [annotation(n, 1, segmentation=rle(48, 64), **pose, **WORD) for n in (1, 2, 3)]
    good[1] = without(good[1], field) if value is ... else {**good[1], field: value}
    found = findings(write(tmp_path / "a.json", document([image(1)], good, [PERSON])))
    assert list(found) == [kind]
    assert found[kind]["count"] == 1
    assert found[kind]["examples"][0].startswith(f"annotations[1].{field} ")


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("repeated-image-id", document([image(1), image(1)], [annotation(1, 1)])),
        ("missing-image-id", document([image(1), without(image(2), "id")], [annotation(1, 1)])),
        ("mixed-id-types", document([image(1), image(2), image("a")], [annotation(1, 1)])),
        ("mixed-id-types", document([image(1)], [annotation(1, 1)], [PERSON, {"id": "a", "name": "a"}])),
        ("missing-file-name", document([without(image(1), "file_name")], [annotation(1, 1)])),
        ("backslash-in-file-name", document([image(1, file_name="a\\b.jpg")], [annotation(1, 1)])),
        ("bad-image-size", document([image(1, height="48px")], [annotation(1, 1)])),
        ("bad-image-size", document([image(1, width="0")], [annotation(1, 1)])),
        ("image-size-as-text", document([image(1, width="64", height="48")], [annotation(1, 1)])),
        ("bad-category", document([image(1)], [annotation(1, 1)], [PERSON, "dog"])),
        ("missing-table", without(document([], [annotation(1, 1)]), "images")),
        ("no-annotations", document([image(1)], [])),
    ],
)
def test_faults_of_images_and_tables(tmp_path, kind, content):
    assert counts(write(tmp_path / "a.json", content)) == {kind: 1}


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_examples_are_the_first_in_the_file(tmp_path, compression):
    annotations = [annotation(n + 1, 50 - n % 50, bbox=[1, 1, 1, 1 if n % 7 else "x"]) for n in range(200)]
    source = write(tmp_path / "a.json", document(map(image, range(1, 51)), annotations))
    finding = findings(convert_in_pieces(source, compression=compression))["box-not-numbers"]
    assert finding["count"] == 29
    assert [text.split()[0] for text in finding["examples"]] == [f"annotations[{n}].bbox" for n in (0, 7, 14)]


@pytest.mark.parametrize("attributes", [{"rotation": 0.0}, {"rotation": 360}, {"rotation": "left"}, [1], None])
def test_an_upright_box_is_not_rotated(tmp_path, attributes):
    assert counts(write(tmp_path / "a.json", document([image(1)], [annotation(1, 1, attributes=attributes)]))) == {}


@pytest.mark.parametrize(
    ("crowds", "expected"), [("1111", {"all-crowd": 4}), ("1110", {"all-crowd": 2}), ("1100", {}), ("0000", {})]
)
def test_classes_of_crowds_only(tmp_path, crowds, expected):
    annotations = [annotation(n + 1, 1, category_id=n % 2, iscrowd=int(crowd)) for n, crowd in enumerate(crowds)]
    content = document([image(1)], annotations, [{"id": n, "name": f"c{n}"} for n in range(3)])
    assert counts(convert_in_pieces(write(tmp_path / "a.json", content))) == expected


@pytest.mark.parametrize(
    ("unused", "is_reported"),
    [
        ({"id": 0, "name": "parts", "supercategory": "none"}, True),
        ({"id": 0, "name": "__background__"}, True),
        ({"id": 9, "name": "parts"}, False),  # it shifts nothing
        ({"id": 0, "name": "nut", "supercategory": "nut"}, False),
        ({"id": 0, "name": ["parts"], "supercategory": {}}, False),
    ],
)
def test_unused_categories(tmp_path, unused, is_reported):
    content = document([image(1)], [annotation(1, 1)], [{"id": 1, "name": "bolt", "supercategory": "parts"}, unused])
    assert counts(write(tmp_path / "a.json", content)) == ({"unused-category": 1} if is_reported else {})


def test_vocabulary_can_be_given(tmp_path):
    source = write(tmp_path / "a.json", document([image(1)], [annotation(1, 1, rec=[5000, 0, 0])]))
    assert counts(source) == {}
    assert counts(source, voc_size=96) == {"rec-vocabulary": 1}


def test_sizes_in_quotes_are_a_warning_and_still_count(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "1.jpg")
    annotations = [
        annotation(1, 1, bbox=[60, 2, 9, 4], segmentation=rle(48, 64)),
        annotation(2, 1, segmentation=rle(64, 48)),
    ]
    source = write(tmp_path / "a.json", document([image(1, height="48")], annotations))
    assert counts(source, "warning") == {"image-size-as-text": 1, "box-outside-image": 1}
    assert counts(source, "error", images=tmp_path) == {"rle-size": 1}


def test_kinds_can_be_ignored(corpus_file):
    source = corpus_file("camera-traps.json", "shapes")
    assert counts(source, "error") == {"bad-image-size": 1}
    assert counts(source, ignore=["bad-image-size", "missing-box", "missing-area", "missing-field"]) == {}
    assert "0 errors" in command("validate", source, "--ignore", "bad-image-size").stdout
    with pytest.raises(lightcoco.LightCocoError, match="no kind of finding is called 'size'"):
        lightcoco.validate(source, ignore="size")


def test_image_files(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (64, 48)).save(tmp_path / "1.jpg")
    Image.new("RGB", (48, 64)).save(tmp_path / "2.jpg", exif=turned)
    Image.new("RGB", (48, 64)).save(tmp_path / "3.jpg")
    (tmp_path / "4.jpg").write_text("<html>")
    images = [*map(image, range(1, 6)), image(6, file_name="a\0\ud800.jpg")]
    source = write(tmp_path / "a.json", document(images, [annotation(1, 1)]))
    assert counts(source, images=tmp_path) == {"file-size-differs": 1, "unreadable-file": 1, "missing-file": 2}
    assert findings(source, images=tmp_path)["file-size-differs"]["examples"][0].startswith("images[2].file_name")
    with pytest.raises(lightcoco.LightCocoError, match="no such folder"):
        lightcoco.validate(source, images=tmp_path / "absent")


@settings(max_examples=60)
@given(st.lists(st.integers(1, 70_000), min_size=1, max_size=12))
def test_runs_are_read_as_pycocotools_writes_them(runs):
    packed = mask.frPyObjects({"size": [1, sum(runs)], "counts": runs}, 1, sum(runs))
    assert run_lengths(packed["counts"].decode()).tolist() == runs


def test_command_line(tmp_path):
    warned = write(tmp_path / "warned.json", document([image(1)], [annotation(0, 1)]))
    assert "warning: annotation-id-zero (1)" in command("validate", warned).stdout
    broken = write(tmp_path / "broken.json", document([image(1)], [annotation(1, "\x1b[2J")]))
    result = command("validate", broken, status=1)
    assert "error: orphan-annotation (1)" in result.stdout and "\x1b" not in result.stdout
    assert result.stderr == ""
    assert json.loads(command("validate", broken, "--json", status=1).stdout) == lightcoco.validate(broken)


def test_every_kind_is_documented_at_its_level():
    page = (ROOT / "docs/reference/tools.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in page.splitlines() if line.startswith("| ") and line.count("|") == 4]
    for column, kinds in ((2, ERRORS), (3, WARNINGS)):
        assert sorted(kind for row in rows for kind in row[column].split("`")[1::2]) == sorted(kinds)


CORPUS_ERRORS = {
    "fastercocoeval-mixed-id-types.json": {"orphan-annotation", "id-types-differ"},
    "icevision-ochuman-nested.json": {"missing-image-id"},
    "mmdet-coco-sample-missing-keys.json": {"unknown-category"},
    "roboflow-bbox-strings.json": {"box-not-numbers"},
    "supervisely-categories-not-list.json": {"missing-table", "unknown-category"},
    "tables-no-file-name.json": {"missing-file-name"},
    "taco-unofficial-infinity.json": {"box-not-finite"},
    "via-export-flat-polygons.json": {
        "orphan-annotation",
        "id-types-differ",
        "repeated-category-id",
        "bad-segmentation",
    },
}


TRAINING_WARNINGS = {
    "datumaro-instances.json": {"all-crowd"},
    "labelme-coco-export.json": {"unused-category"},
    "mmdet-coco-sample-missing-keys.json": {"missing-mask", "all-crowd"},
    "roboflow-bbox-strings.json": {"unused-category"},
    "roboflow-chess-test.json": {"unused-category"},
    "supervisely-categories-not-list.json": {"all-crowd"},
    "taco-unofficial-infinity.json": {"missing-mask"},
}


@pytest.mark.parametrize("name", VALID_CORPUS)
def test_real_files_have_only_their_known_faults(real_file, name):
    levels = {each["kind"]: each["level"] for each in lightcoco.validate(real_file)["findings"]}
    assert {kind for kind, level in levels.items() if level == "error"} == CORPUS_ERRORS.get(name, set())
    kinds = levels.keys() & {"missing-mask", "all-crowd", "unused-category", "rotated-box"}
    assert kinds == TRAINING_WARNINGS.get(name, set())


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "annotation-id-zero": {"annotation-id-zero": 1},
        "flat-polygon": {"bad-segmentation": 1},
        "id-types-differ": {"orphan-annotation": 1, "id-types-differ": 1},
        "no-annotation-ids": {"missing-annotation-id": 1},
        "repeated-annotation-ids": {"repeated-annotation-id": 1},
        "segmentation-shapes": {"short-polygon": 1, "missing-mask": 2},
        "short-curve": {"bad-curve": 2},
        **{name: {} for name in ("bom-and-cjk", "empty-results", "huge-category-id", "mixed-values", "string-ids")},
    }.items(),
)
def test_known_cases(corpus_file, name, expected):
    assert counts(corpus_file(f"{name}.json", "cases")) == expected
