import copy
import os

import pytest
from helpers import VALID_CORPUS, annotation, assert_same, convert_in_pieces, document, image, joined, load, many, write
from hypothesis import given, settings
from hypothesis import strategies as st
from quick import assert_same_files

import lightcoco
from lightcoco import LightCocoError, RecordError


def edited(tmp_path, content, function):
    report = lightcoco.edit(convert_in_pieces(write(tmp_path / "in.json", content)), tmp_path / "out.json", function)
    result = load(report["path"])
    assert [report[table] for table in ("images", "annotations")] == [
        len(result.get(table, ())) for table in ("images", "annotations")
    ]
    return result


@pytest.mark.parametrize("name", VALID_CORPUS)
def test_an_edit_that_changes_nothing_gives_an_equal_file(real_file, tmp_path):
    source = real_file
    if isinstance(load(source), list):
        with pytest.raises(RecordError, match="results"):
            lightcoco.edit(source, tmp_path / "out.json", lambda record: record)
        return
    lightcoco.edit(source, tmp_path / "out.json", lambda record: record)
    assert_same_files(tmp_path / "out.json", source)


IDS = st.sampled_from([0, 1, 1.0, 2, "1", 2**70, None, [1]])
EXTRAS = st.sampled_from([{}, {"annotations": ["nested"]}, {"odd": [float("nan"), -0.0, "\ud800"]}])


@settings(max_examples=20)
@given(st.lists(st.tuples(IDS, EXTRAS), max_size=6), st.lists(st.tuples(IDS, EXTRAS), max_size=10))
def test_odd_files_pass_through(tmp_path_factory, images, annotations):
    content = document(
        [image(key, **extra) for key, extra in images],
        [annotation(n % 4, key, **extra) for n, (key, extra) in enumerate(annotations)],
    )
    assert_same(edited(tmp_path_factory.mktemp("edit"), content, copy.deepcopy), content, key_order=True)


def test_it_equals_the_same_edit_in_memory(tmp_path):
    content, seen = {**many(30), "info": {"year": 1}}, []
    content["images"].reverse()
    content["annotations"].insert(5, annotation(500, "orphan"))

    def function(record):
        seen.append(copy.deepcopy(record))
        record["width"] = 64.0
        record["annotations"] = [{**each, "area": 1} for each in record["annotations"] if each["id"] % 4]
        return record if record["id"] % 5 else None

    result = edited(tmp_path, content, function)
    assert seen == joined(content)
    images = [{**each, "width": 64.0} for each in content["images"] if each["id"] % 5]
    annotations = [
        each if each["id"] == 500 else {**each, "area": 1}
        for each in content["annotations"]
        if each["id"] == 500 or (each["id"] % 4 and each["image_id"] % 5)
    ]
    assert_same(result, document(images, annotations, info={"year": 1}), key_order=True)


def test_added_and_reordered_annotations_read_back_as_returned(tmp_path):
    content = many(6)
    content["images"].append(image(6))

    def function(record):
        added = {"id": f"added{record['id']}"}
        return {**record, "id": f"new{record['id']}", "annotations": [*record["annotations"][::-1], added]}

    expected = list(map(function, joined(content)))
    for record in expected:
        record["annotations"] = [{**each, "image_id": record["id"]} for each in record["annotations"]]
    assert joined(edited(tmp_path, content, function)) == expected


def test_a_file_gains_its_first_annotations(tmp_path):
    result = edited(tmp_path, {"images": [image(1)]}, lambda record: {**record, "annotations": [{"id": 5}]})
    assert result == {"images": [image(1)], "annotations": [{"id": 5, "image_id": 1}]}


def test_images_that_repeat_an_id(tmp_path):
    content = document([image(1, n=1), image(1, n=2)], [annotation(1, 1)])
    result = edited(tmp_path, content, lambda record: record if record["n"] == 1 else None)
    assert result == document([image(1, n=1)], [annotation(1, 1)])
    result = edited(tmp_path, content, lambda r: {**r, "id": r["n"], "annotations": [annotation(r["n"], 1)]})
    assert result["annotations"] == [annotation(1, 1), annotation(2, 2)]
    assert edited(tmp_path, content, lambda record: {**record, "id": 5})["annotations"] == [annotation(1, 5)]
    content["images"].append(image(1, n=2))
    with pytest.raises(RecordError, match="would pool"):
        edited(tmp_path, content, lambda record: {**record, "id": 3 - record["n"]})


def test_a_new_id_must_be_free(tmp_path):
    content = document(map(image, (1, 2, "a")), [annotation(1, 1), annotation(2, 2), annotation(3, 9)])

    def moving(ids):
        return lambda record: (new := ids.get(record["id"], record["id"])) and {**record, "id": new}

    for ids in ({1: 2}, {1: 2.0}, {1: "a"}, {1: 9}, {1: 5, 2: 5}):
        with pytest.raises(RecordError, match=r"images\[0\].id = 1.* would pool"):
            edited(tmp_path, content, moving(ids))
    for ids, owners in [({1: 2, 2: 1}, [2, 1, 9]), ({1: 2, 2: None}, [2, 9])]:
        assert [each["image_id"] for each in edited(tmp_path, content, moving(ids))["annotations"]] == owners


@pytest.mark.parametrize("output", ["out.json", "out.lightcoco"])
def test_a_failure_names_the_record_and_leaves_no_output(tmp_path, output):
    store = lightcoco.convert(write(tmp_path / "in.json", document(map(image, (9, 7, 8)), [annotation(1, 7)])))
    for message, fault in {
        "KeyError: 'absent'": lambda record: record["absent"],
        "FileNotFoundError": lambda record: os.stat(tmp_path / "absent"),
        "a dict or None, not True": lambda record: True,
        "a list of dicts": lambda record: {**record, "annotations": None},
        'no "annotations"': lambda record: image(7),
        "not JSON serializable": lambda record: {**record, "tags": {1}},
    }.items():
        with pytest.raises(RecordError, match=rf"images\[1\] \(id 7\).*{message}") as caught:
            lightcoco.edit(store, tmp_path / output, lambda each, fault=fault: fault(each) if each["id"] == 7 else each)
        assert caught.value.__cause__ is not None
        assert sorted(os.listdir(tmp_path)) == ["in.json", "in.lightcoco"]
    with pytest.raises(LightCocoError, match="Choose another output"):
        lightcoco.edit(store, tmp_path / "in.json", dict)
    assert lightcoco.info(lightcoco.edit(store, tmp_path / output, dict)["path"])["images"]["count"] == 3


def test_a_forgotten_return_is_reported(tmp_path, caplog):
    assert edited(tmp_path, many(2), lambda record: None) == document([], [])
    assert "returned None for every record" in caplog.text
