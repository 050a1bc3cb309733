"""`subset --repair`, `--drop-invalid` and `--drop`, and the files from bug reports that they are for."""

import copy
import os
import re
import shlex

import numpy as np
import pytest
from helpers import VALID_CORPUS, annotation, assert_same, convert_in_pieces, document, image, load, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from quick import assert_same_files, command

import lightcoco
from lightcoco import LightCocoError
from lightcoco._tools.values import mask_area, mask_box

NAN = float("nan")
SQUARE, ODD = [20, 10, 30, 10, 30, 22, 20, 22], [1, 1, 5, 1, 5, 5, 7]
CURVE = [20, 10, 23, 10, 27, 10, 30, 10, 30, 22, 27, 22, 23, 22, 20, 22]
PERSON = {"id": 1, "name": "person", "keypoints": ["head", "foot"]}
SOUND = {
    "bbox": [20, 10, 10, 12],
    "segmentation": [SQUARE],
    "keypoints": [21, 11, 2, 25, 20, 1],
    "num_keypoints": 2,
    "bezier_pts": CURVE,
    "rec": [1, 2, 96, 96],
}


def counts(path, **options):
    return {each["kind"]: each["count"] for each in lightcoco.validate(path, **options)["findings"]}


def subset(tmp_path, content, **options):
    report = lightcoco.subset(write(tmp_path / "in.json", content), tmp_path / "out.json", **options)
    assert sorted(os.listdir(tmp_path)) == ["in.json", "in.lightcoco", "out.json"]
    return load(report["path"]), report


def three(**changes):
    """Three sound annotations, of which the second has these values. `...` removes one."""
    annotations = [annotation(n, 1, **SOUND) for n in (1, 2, 3)]
    annotations[1] = {key: value for key, value in {**annotations[1], **changes}.items() if value is not ...}
    return document([image(1)], annotations, [PERSON])


@pytest.mark.parametrize(
    ("kinds", "changes"),
    [
        ("id-types-differ", {"image_id": "1"}),
        ("category-types-differ", {"category_id": "1"}),
        ("bad-segmentation", {"segmentation": SQUARE}),
        ("bad-segmentation", {"segmentation": [list(map(str, SQUARE))]}),
        ("bad-segmentation", {"segmentation": [np.reshape(SQUARE, (4, 2)).tolist()]}),
        *(("box-not-numbers", {"bbox": box}) for box in ([], None, ["20", 10, "10", 12])),
        ("box-not-finite", {"bbox": [NAN] * 4}),
        ("box-negative", {"bbox": [30, 22, -10, -12]}),
        ("keypoint-count", {"keypoints": [[21, 11, 2], [25, "20", 1]]}),
        ("bad-curve", {"bezier_pts": list(map(str, CURVE))}),
        *(("rec-length", {"rec": [1, 2] + [96] * count}) for count in (0, 5)),
        ("rec-vocabulary", {"rec": ["1", "2", 96, 96]}),
        ("id-types-differ bad-segmentation box-not-numbers", {"image_id": "1", "segmentation": SQUARE, "bbox": []}),
    ],
)
def test_an_error_with_one_meaning_is_repaired_and_not_dropped(tmp_path, kinds, changes):
    result, report = subset(tmp_path, three(**changes), drop_invalid=True)
    assert_same(result, three(), key_order=True)
    assert (report["repaired"], report["trimmed"], report["dropped"]) == (dict.fromkeys(kinds.split(), 1), {}, {})


@pytest.mark.parametrize(
    ("kinds", "changes", "expected"),
    [
        ("zero-area", {"area": 0}, {}),
        *(("missing-area", {"area": area}, {}) for area in (..., "120", None)),
        ("missing-box missing-area", {"bbox": ..., "area": ...}, {}),
        ("missing-box", {"bbox": ..., "segmentation": ...}, {"segmentation": ...}),  # from the curve
        ("missing-field", {"iscrowd": ..., "num_keypoints": ...}, {}),
        ("missing-field", {"iscrowd": "1"}, {"iscrowd": 1}),
        ("missing-field", {"keypoints": ..., "num_keypoints": ...}, {"keypoints": [0] * 6, "num_keypoints": 0}),
        ("box-convention", {"bbox": [20, 10, 30, 22], "area": 660}, {}),
        ("box-centred", {"bbox": [25, 16, 10, 12]}, {}),
        ("short-polygon", {"segmentation": [[1, 1, 5, 5], SQUARE]}, {}),
        ("short-polygon", {"segmentation": np.reshape(SQUARE, (4, 2)).tolist()}, {}),
        ("", {"segmentation": [[1, 1, 5, 5]]}, {"segmentation": [[1, 1, 5, 5]]}),
        ("annotation-id-zero", {"id": 0}, {"id": 5}),
        ("missing-annotation-id", {"id": ...}, {"id": 5}),
    ],
)
def test_only_repair_mends_a_warning(tmp_path, kinds, changes, expected):
    result, report = subset(tmp_path, three(**changes), repair=True)
    assert result == three(**expected) and report["repaired"] == dict.fromkeys(kinds.split(), 1)


@pytest.mark.parametrize(
    ("kind", "changes", "expected"),
    [
        ("odd-polygon", {"segmentation": [ODD, SQUARE]}, {}),
        ("bad-segmentation", {"segmentation": [SQUARE, ["x"] * 6]}, {}),
        ("keypoint-count", {"keypoints": [21, 11, 2]}, {"keypoints": [0] * 6, "num_keypoints": 0}),
        ("keypoint-count", {"keypoints": [1, 1, 2, "x", 1, 2]}, {"keypoints": [1, 1, 2, 0, 0, 0], "num_keypoints": 1}),
    ],
)
def test_the_broken_part_goes_and_the_object_stays(tmp_path, kind, changes, expected):
    result, report = subset(tmp_path, three(**changes), drop_invalid=True)
    assert result == three(**expected) and (report["trimmed"], report["dropped"]) == ({kind: 1}, {})
    assert subset(tmp_path, three(**changes), repair=True)[0] == three(**changes)
    assert subset(tmp_path, three(**changes), drop_invalid=True, drop=kind)[1]["annotations"] == 2


@pytest.mark.parametrize(("kind", "shape"), [("odd-polygon", [ODD]), ("rle-size", {"size": [4, 4], "counts": [16]})])
def test_a_file_that_trains_on_masks_gains_no_object_without_one(tmp_path, caplog, kind, shape):
    content = three(segmentation=shape)
    result, report = subset(tmp_path, content, drop_invalid=True)
    assert result["annotations"] == content["annotations"][::2] and report["dropped"] == {kind: 1}
    assert "--ignore missing-mask" in caplog.text
    assert subset(tmp_path, content, drop_invalid=True, ignore="missing-mask")[0] == three(segmentation=[])
    del content["annotations"][0]["segmentation"]
    assert subset(tmp_path, content, drop_invalid=True)[1]["trimmed"] == {kind: 1}
    with pytest.raises(LightCocoError, match=r"all annotations would be dropped.*--ignore missing-mask"):
        subset(tmp_path, {**content, "annotations": content["annotations"][1:2]}, drop_invalid=True)


def test_a_file_of_masks_alone_gets_boxes(tmp_path):
    content = three(bbox=...)
    result, _ = subset(tmp_path, {**content, "annotations": content["annotations"][1:2]}, repair=True)
    assert result["annotations"] == three()["annotations"][1:2]


def test_drop_removes_the_records_or_refuses(tmp_path):
    result, _ = subset(tmp_path, three(rec=[1, 2, 37, 37]), drop="wrong-alphabet")
    assert result["annotations"] == three()["annotations"][::2]
    for kind in ("id-types-differ", "repeated-annotation-id", "missing-file", "unused-category"):
        with pytest.raises(LightCocoError, match=f"cannot remove {kind}"):
            subset(tmp_path, three(), drop=kind)


def test_mixed_ids_become_numbers_where_all_can(tmp_path):
    for ids, expected in ((["1", "2", 3], [1, 2, 3]), (["a", "2", 3], ["a", "2", "3"])):
        result, _ = subset(tmp_path, document(map(image, ids), []), repair=True)
        assert [each["id"] for each in result["images"]] == expected


def test_drop_invalid_leaves_warnings(tmp_path):
    content = three(id=0, area=0, iscrowd=..., bbox=[20, 10, 30, 22])
    assert subset(tmp_path, content, drop_invalid=True)[0] == content


def test_objects_among_a_few_words_need_no_text(tmp_path):
    annotations = [annotation(1, 1), annotation(2, 1, bezier_pts=CURVE, rec=[1, 96, 96]), annotation(3, 1)]
    assert subset(tmp_path, document([image(1)], annotations), drop_invalid=True)[0]["annotations"] == annotations


def test_images_and_categories_are_repaired(tmp_path):
    images = [image(1), {"id": 1, "width": 0}, {**image("2"), "width": "64.0"}, image(3, next_image_id="2")]
    images.append({"id": 4, "filename": "4.jpg", "width": 64, "height": 48})
    annotations = [annotation(1, 1), annotation(2, "2", category_id="2"), annotation(3, 4)]
    result, _ = subset(
        tmp_path, document(images, annotations, [{"id": 1}, {"id": "2", "name": "b"}]), drop_invalid=True
    )
    assert result == document(
        [image(1), image(2), image(3, next_image_id=2), image(4, filename="4.jpg")],
        [annotation(1, 1), annotation(2, 2, category_id=2), annotation(3, 4)],
        [{"id": 1, "name": "1"}, {"id": 2, "name": "b"}],
    )


def test_what_cannot_be_known_is_refused(tmp_path):
    twins = [{"id": 1, "name": "cat"}, {"id": 1, "name": "dog"}]
    for kind, content in {
        "box-not-numbers": document([image(1)], [annotation(1, "1", bbox=[])]),
        "bad-image-size": document([image(1, width=None)], []),
        "repeated-category-id": document([image(1)], [annotation(1, 1)], twins),
        "wrong-alphabet": three(rec=[1, 2, 37, 37]),
    }.items():
        source = write(tmp_path / f"{kind}.json", content)
        with pytest.raises(LightCocoError, match=f"{kind}.lightcoco: .*--ignore {kind}"):
            lightcoco.subset(source, tmp_path / "out.json", drop_invalid=True)
        assert not (tmp_path / "out.json").exists() and not list(tmp_path.glob(".staging*"))
        assert lightcoco.subset(source, tmp_path / "kept.json", drop_invalid=True, ignore=kind)["images"] == 1


def test_a_box_without_a_mask_follows_its_file_only_if_all_agree(tmp_path):
    proven, bare = annotation(1, 1, bbox=[20, 10, 30, 22], segmentation=[SQUARE]), annotation(2, 1, bbox=[1, 2, 9, 9])
    by_area, upright = annotation(3, 1, bbox=[20, 10, 30, 22]), annotation(4, 1, bbox=[20, 10, 10, 12])
    for annotations, widths in [
        ([proven, bare], [10, 8]),
        ([by_area, bare], [10, 8]),
        ([proven, bare, upright], [10, 9, 10]),
        ([by_area, upright], [30, 10]),
    ]:
        result, _ = subset(tmp_path, document([image(1)], annotations), repair=True)
        assert [each["bbox"][2] for each in result["annotations"]] == widths
    fractions = document([image(1)], [annotation(1, 1, bbox=[0.5, 0.5, 0.25, 1])])
    assert counts(write(tmp_path / "fractions.json", fractions)) == {"box-fractions": 1}


def test_alphabets_that_are_mixed_evenly_are_found(tmp_path):
    words = [annotation(n + 1, 1, rec=[1, 2] + [(37, 96)[n % 2]] * 3) for n in range(6)]
    assert counts(convert_in_pieces(write(tmp_path / "a.json", document([image(1)], words)))) == {"wrong-alphabet": 3}


@settings(max_examples=60)
@given(st.lists(st.booleans(), min_size=12, max_size=12).filter(any))
def test_a_mask_is_measured_as_pycocotools_does(pixels):
    rle = mask.encode(np.array(pixels, "u1").reshape(3, 4, order="F"))
    record = {"segmentation": {**rle, "counts": rle["counts"].decode()}}
    assert (mask_box(record), mask_area(record)) == (mask.toBbox(rle).tolist(), mask.area(rle))


def average_precision(path, truth):
    """What COCOeval gives on a file for the boxes of `truth`."""
    coco = COCO(path)
    coco.dataset.setdefault("info", {})
    results = [{key: each[key] for key in ("image_id", "category_id", "bbox")} for each in truth["annotations"]]
    evaluation = COCOeval(coco, coco.loadRes([{**copy.deepcopy(each), "score": 1} for each in results]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return round(evaluation.stats[0], 2)


@pytest.mark.parametrize(
    ("name", "kind", "phrase", "before"),
    [
        ("zero-area", "zero-area", "mmdet", 1),
        ("no-iscrowd", "missing-field", "iscrowd", KeyError),
        ("corner-boxes", "box-convention", "x1, y1, x2, y2", 0),
        ("quoted-category-ids", "category-types-differ", "types differ", -1),
    ],
)
def test_the_command_in_a_finding_mends_it(corpus_file, tmp_path, name, kind, phrase, before):
    source, output = corpus_file(f"{name}.json", "reports"), tmp_path / "out.json"
    (finding,) = lightcoco.validate(source)["findings"]
    assert (finding["kind"], finding["count"]) == (kind, 6) and phrase in finding["message"]
    words = shlex.split(re.search("`lightcoco (.*?)`", finding["message"])[1])
    assert f"repaired: {kind} (6)" in command(*words, source, "-o", output).stdout
    assert counts(output) == {} and average_precision(output, load(output)) == 1
    if before is KeyError:
        with pytest.raises(KeyError, match="iscrowd"):
            average_precision(source, load(output))
    else:
        assert average_precision(source, load(output)) == before
    assert lightcoco.subset(source, output, drop_invalid=True)["annotations"] == 6


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "restarted-annotation-ids": {"repeated-annotation-id": 6},
        "captions-with-category-zero": {},
        "some-masks-missing": {"missing-mask": 1},
        "all-crowd": {"all-crowd": 8},
        "placeholder-category": {"unused-category": 1},
        "rotated-boxes": {"rotated-box": 8},
        "more-keypoint-names": {"keypoint-names": 1},
        "wrong-alphabet": {},
    }.items(),
)
def test_reported_files_keep_their_labels(corpus_file, tmp_path, name, expected):
    source = corpus_file(f"{name}.json", "reports")
    assert counts(source) == expected
    before, after = load(source), load(lightcoco.subset(source, tmp_path / "out.json", drop_invalid=True)["path"])
    assert len({each.pop("id") for each in after["annotations"]}) == len(before["annotations"])
    assert [{**new, "id": old["id"]} for old, new in zip(*(each["annotations"] for each in (before, after)))] == before[
        "annotations"
    ]


def test_reported_alphabet_and_items(corpus_file):
    source = corpus_file("wrong-alphabet.json", "reports")
    assert counts(source, voc_size=37) == {}
    assert counts(source, voc_size=96) == {"wrong-alphabet": len(load(source)["annotations"])}
    items = corpus_file("records-with-image-id.json", "reports")
    assert list(lightcoco.LightCocoDataset(items)) == load(items)


# Each is true of its file: these lack iscrowd, and that has real boxes whose area is 0.
TRUE_FINDINGS = {
    "zamba-camtrap-labels.json": {"missing-field"},
    "mmdet-coco-sample-missing-keys.json": {"zero-area"},
    "supervisely-categories-not-list.json": {"zero-area"},
}
INFERRED_KINDS = "zero-area missing-field box-convention box-centred box-fractions wrong-alphabet keypoint-names"
BEYOND_MENDING = {"supervisely-categories-not-list.json": "cannot mend", "icevision-ochuman-nested.json": "all images"}


@pytest.mark.parametrize("name", VALID_CORPUS)
def test_real_files_raise_no_false_alarm_and_are_valid_afterwards(real_file, tmp_path, name):
    source, output = real_file, tmp_path / "out.json"
    found = lightcoco.validate(source)
    kinds = {each["kind"] for each in found["findings"]}
    assert kinds & {*INFERRED_KINDS.split(), "category-types-differ"} == TRUE_FINDINGS.get(name, set())
    if name in BEYOND_MENDING:
        with pytest.raises(LightCocoError, match=BEYOND_MENDING[name]):
            lightcoco.subset(source, output, drop_invalid=True)
    elif found["errors"]:
        report = lightcoco.subset(source, output, drop_invalid=True)
        assert lightcoco.validate(output)["errors"] == 0
        assert report["dropped"].keys() <= {"box-not-finite", "unknown-category", "repeated-category-id"}
    else:
        assert_same_files(lightcoco.subset(source, output, drop_invalid=True)["path"], source)
