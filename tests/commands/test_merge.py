"""`merge` keeps what labels mean, and adds annotations to the same images."""

import copy

import numpy as np
import pytest
from helpers import annotation, cli, convert_in_pieces, document, image, load, write
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask
from pycocotools.coco import COCO

import lightcoco
from lightcoco import LightCocoError
from lightcoco._tools.reshape.renumber import collisions

PERSON = {"id": 1, "name": "person"}
POSED = {**PERSON, "keypoints": ["left", "right"], "skeleton": [[1, 2]]}
PETS = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]


def merged(tmp_path, *contents, **options):
    paths = [convert_in_pieces(write(tmp_path / f"{n}.json", content)) for n, content in enumerate(contents)]
    report = lightcoco.merge(paths, tmp_path / "out.json", same_folder=True, **options)
    result = load(report["path"])
    assert report["annotations"] == len(result if isinstance(result, list) else result["annotations"])
    return result, load(report["mapping"])


def labelling(categories):
    """One annotation of each category, which remembers its entry."""
    return document(
        [image(1)], [annotation(n, 1, category_id=c["id"], was=c) for n, c in enumerate(categories)], categories
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"keypoints": ["right", "left"]},
            r"'person'.*keypoints\[0\] is 'left' in the first and 'right' in the second",
        ),
        ({"keypoints": ["left", "right", "nose"]}, r"keypoints\[2\]"),
        ({"isthing": 0}, "isthing is 1 in the first and 0 in the second"),
    ],
)
def test_classes_that_mean_different_things_are_refused(tmp_path, change, message):
    with pytest.raises(LightCocoError, match=message):
        merged(tmp_path, labelling([{**POSED, "isthing": 1}]), labelling([{**POSED, **change}]))
    assert not (tmp_path / "out.json").exists()


def test_a_joined_class_has_the_values_of_both(tmp_path):
    later = {**POSED, "id": 4, "colour": "blue"}
    result, mapping = merged(tmp_path, labelling([{**PERSON, "skeleton": [], "colour": "red"}]), labelling([later]))
    assert result["categories"] == [{**POSED, "colour": "red"}]
    assert mapping[1]["displaced"] == {"categories": [later]}


@pytest.mark.parametrize("order", ["one both", "both one", "both both", "none both both", "both swapped"])
def test_classes_that_share_a_name_stay_apart(tmp_path, order):
    bird, machine = ({"name": "crane", "supercategory": kind} for kind in ("bird", "machine"))
    lists = {
        "none": [{"name": "ant", "supercategory": "ant"}],
        "one": [machine],
        "both": [bird, machine],
        "swapped": [machine, bird],
    }
    inputs = [labelling([{**c, "id": n} for n, c in enumerate(lists[name], 1)]) for name in order.split()]
    if "both both" not in order:
        with pytest.raises(LightCocoError, match=r"several categories are named .crane.*--rename ID=NAME"):
            merged(tmp_path, *inputs)
        return
    result, _ = merged(tmp_path, *inputs)
    kinds = {each["id"]: each["supercategory"] for each in result["categories"]}
    assert all(kinds[each["category_id"]] == each["was"]["supercategory"] for each in result["annotations"])
    assert len(kinds) == len(order.split())


def test_no_segment_is_adopted_by_another_class(tmp_path):
    panoptic = document([image(1)], [{"image_id": 1, "segments_info": [{"category_id": 2}]}], PETS[:1])
    with pytest.raises(LightCocoError, match=r"segments_info .* would become a class"):
        merged(tmp_path, panoptic, document([], [], PETS))


def clip(name, key=1, category=1):
    return document(
        [image(key, video_id=key, license=key)],
        [annotation(key, key, video_id=key, track_id=key, category_id=category, attribute_ids=[key])],
        [{"id": category, "name": "thing"}],
        tracks=[{"id": key, "video_id": key, "category_id": category}],
        scene_annotations=[{"image_id": key, "background_ids": [key]}],
        **{table: [{"id": key, "name": name}] for table in ("videos", "licenses", "attributes", "scene_categories")},
    )


def test_entries_of_other_lists_are_renumbered_with_what_refers_to_them(tmp_path):
    result, mapping = merged(tmp_path, clip("a"), clip("b", category=7))
    expected = {key: clip("a")[key] + values for key, values in clip("b", 2).items()}
    expected["images"][1]["file_name"] = "1.jpg"
    assert result == {**expected, "categories": clip("a")["categories"]}
    assert mapping[1]["videos"] == mapping[1]["tracks"] == [[1, 2]]


@pytest.mark.parametrize("key", ["attributes", "scene_categories"])
def test_no_id_is_adopted_by_another_inputs_list(tmp_path, key):
    unlisted = {name: value for name, value in clip("b").items() if name != key}
    for inputs in ([clip("a"), unlisted], [{**unlisted, key: [{"id": 5}]}, clip("a")]):
        with pytest.raises(LightCocoError, match=f"This file's {key} lack that id"):
            merged(tmp_path, *inputs)
    assert len(merged(tmp_path, clip("a", 2), unlisted)[0][key]) == 1


def test_links_between_frames_and_lists_of_ids_follow(tmp_path):
    frames = [image(1, prev_image_id=-1, next_image_id=2), image(2, prev_image_id=1, category_ids=[1, 1, 2])]
    result, _ = merged(
        tmp_path, document(frames, [], PETS), document(frames, [], [{**c, "id": 3 - c["id"]} for c in PETS])
    )
    assert result["images"] == [
        *frames,
        {**frames[0], "id": 3, "next_image_id": 4},
        {**frames[1], "id": 4, "prev_image_id": 3, "category_ids": [2, 2, 1]},
    ]


def test_a_class_gains_only_keypoints_that_its_annotations_fit(tmp_path):
    two, three = (document([image(1)], [annotation(1, 1, keypoints=[1, 1, 2] * n)], [PERSON]) for n in (2, 3))
    assert merged(tmp_path, two, labelling([POSED]))[0]["categories"] == [POSED]
    for inputs in ([three, labelling([POSED])], [labelling([{**POSED, "id": 2}]), three]):
        with pytest.raises(LightCocoError, match="a class with 2 keypoints: the annotation with id 1 has 3"):
            merged(tmp_path, *inputs)
    both = write(tmp_path / "both.json", {**three, "categories": [PERSON, {**POSED, "id": 2, "name": "posed"}]})
    for rename in ({"person": "posed"}, {"posed": "person"}):
        with pytest.raises(LightCocoError, match="a class with 2 keypoints"):
            lightcoco.subset(both, tmp_path / "out.json", rename=rename)


def test_equal_entries_are_one(tmp_path):
    result, _ = merged(tmp_path, clip("a"), clip("b"), clip("a"), clip("b"))
    assert [each["license"] for each in result["images"]] == [1, 2, 1, 2]
    assert (len(result["licenses"]), len(result["attributes"])) == (2, 2)
    assert [each["image_id"] for each in result["scene_annotations"]] == [each["id"] for each in result["images"]]


def test_warnings(tmp_path, caplog):
    merged(tmp_path, document([image(1)], [], cameras=[{"id": 1}]), document([image(2)], [], cameras=[{"id": 2}]))
    assert caplog.text == ""
    merged(tmp_path, *(document([image(n, file_name="a")], [], cameras=[{"id": 1, "n": n}]) for n in (1, 2)))
    assert "entries of 'cameras' now share an id" in caplog.text
    rigs = (document([image(n, camera_id=1)], [], cameras=[{"id": 1, "n": n}]) for n in (1, 2))
    result, _ = merged(tmp_path, *rigs)
    assert [each["camera_id"] for each in result["images"]] == [each["id"] for each in result["cameras"]] == [1, 2]


@given(st.lists(st.lists(st.integers(-3, 9)), min_size=1, max_size=5))
def test_collisions_are_the_keys_that_an_earlier_input_has(inputs):
    found = collisions([np.array(keys, np.int64) for keys in inputs])
    assert [keys.tolist() for keys in found] == [
        sorted(set(keys) & set().union(*inputs[:number])) for number, keys in enumerate(inputs)
    ]


TRUTH = document(map(image, (2, 1, 3)), [annotation(7, 1)], PETS, info={})
RLE = {"size": [48, 64], "counts": mask.encode(np.tri(48, 64, dtype="u1").copy(order="F"))["counts"].decode()}


@pytest.mark.parametrize(
    "shape", [{"bbox": [1, 2, 3.5, 4]}, {"segmentation": RLE}, {"keypoints": [1, 2, 1, 4, 8, 1, 2, 3, 1]}]
)
def test_results_are_added_as_pycocotools_reads_them(tmp_path, shape):
    results = [{"image_id": 3 - n % 3, "category_id": 2, "score": n / 10, **shape} for n in range(10)]
    result, _ = merged(tmp_path, TRUTH, results, same_images=True, min_score=0.5)
    area = COCO(tmp_path / "0.json").loadRes(copy.deepcopy(results)).anns[1]["area"]
    added = [{**each, "id": 8 + n, "area": area, "iscrowd": 0} for n, each in enumerate(results[5:])]
    assert result == {**TRUTH, "annotations": TRUTH["annotations"] + added}
    assert lightcoco.validate(tmp_path / "out.json")["errors"] == 0


def test_a_dataset_is_added_by_its_names(tmp_path):
    bare = {"image_id": 2, "category_id": 2, "segmentation": [[0, 0, 4, 0, 4, 3]]}
    annotations = [annotation(7, 1, iscrowd=1), bare, annotation(5, 99, score=0.1)]
    classes = [{"id": 1, "name": "dog"}, {"id": 2, "name": "ant"}]
    later = document([image(1, file_name="train/1.jpg"), image(2), image(99)], annotations, classes)
    result, mapping = merged(tmp_path, TRUTH, later, [bare], same_images=True, min_score=0.5)
    added = [
        annotation(8, 1, category_id=2, iscrowd=1),
        {**bare, "category_id": 3, "id": 9, "area": 6, "iscrowd": 0},
        {**bare, "id": 10, "area": 6, "iscrowd": 0},
    ]
    assert result == document(TRUTH["images"], TRUTH["annotations"] + added, [*PETS, {"id": 3, "name": "ant"}], info={})
    assert (mapping[1]["images"], mapping[1]["annotations"]) == ([], [[7, 8]])


def test_what_does_not_belong_to_the_images_is_refused(tmp_path):
    found = {"image_id": 1, "category_id": 1, "score": 0.9}
    for message, later in {
        r"annotations\[1\].image_id = '1' .* is not an image of": [found, {**found, "image_id": "1"}],
        r"category_id = 0 .* is not a category of": [{**found, "category_id": 0}],
        r"score = '0.9' .* is not a number": [{**found, "score": "0.9"}],
        'no annotation has a "score"': [{"image_id": 1, "confidence": 0.9}],
        "id 1 is 'other.jpg', but in .* it is '1.jpg'": document([image(1, file_name="other.jpg")], [found]),
    }.items():
        with pytest.raises(LightCocoError, match=message):
            merged(tmp_path, TRUTH, later, same_images=True, min_score=0.5)
    with pytest.raises(LightCocoError, match="Name the dataset first"):
        merged(tmp_path, [found], TRUTH, same_images=True)
    assert merged(tmp_path, [found], [{**found, "score": 0.2}], min_score=0.5)[0] == [found]


def test_command_line(tmp_path):
    write(tmp_path / "gt.json", TRUTH)
    write(tmp_path / "found.json", [{"image_id": 2, "category_id": 1, "score": score} for score in (0.4, 0.5)])
    result = cli("merge", "gt.json", "found.json", "--same-images", "--min-score", "0.5", "-o", "a.json", cwd=tmp_path)
    assert result.stdout.startswith("Wrote a.json: 3 images, 2 annotations") and result.stderr == ""
