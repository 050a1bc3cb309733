"""Bad input gets a message that names the file, the place and the cause, and leaves no store."""

import gzip
import json
import os
import shutil

import pytest
from helpers import annotation, assert_exports_equal, convert_in_pieces, document, image, many, write

import lightcoco
from lightcoco import LightCocoDataset, SourceError, StoreError
from lightcoco._convert import limits

HEAD = b'{"images": [{"id": 1}], "annotations": ['


def refusal(path, data=None, **sizes):
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(SourceError) as caught:
        convert_in_pieces(path, **sizes) if sizes else lightcoco.convert(path)
    assert not list(path.parent.glob("*.lightcoco")) and str(caught.value).startswith(str(path))
    return str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (b"<html>", "byte 0: not COCO JSON: the file starts with '<html>'"),
        (b"version https://git-lfs", "starts with 'version https://git-lfs'"),
        (b'{"name": "x"}', "not a COCO file: its keys are ['name']"),
        (b'{"images": {"1": {}}, "annotations": []}', '"images" at byte 11 is not a list'),
        (b"[1, 2]", "byte 1, in [0]: this is a number"),
        (HEAD + b'{"id": 1}, null]}', "byte 51, in annotations[1]: this is null"),
        (HEAD + b'{"id": 1}, {"id": 2, "ima', "byte 65, in annotations[1]: the file ends early"),
        (HEAD + b'{"id": 1}]', "byte 50: the file ends early"),
        (HEAD + b'{"id": 1} {"id": 2}]}', "byte 50, in annotations[0]: invalid JSON: a comma is missing"),
        (HEAD + b'{"id": 1},]}', "byte 50, in annotations[1]: invalid JSON: a value is missing"),
        (HEAD + b'{"id": 1}],}', "byte 51: invalid JSON: found '}' in place of a key"),
        (HEAD + b'{"id": 1}}}', "a } closes an array"),
        (HEAD + b'{"id": 1, "x": "caf\xe9"}]}', "byte 59, in annotations[0]: byte 0xe9 is not UTF-8"),
        (HEAD + b"]}\n]", "byte 43: the stray text ']' follows on line 2"),
        (b'{"info": {"a": tru}, "images": []}', "byte 15, in info: invalid JSON"),
        (gzip.compress(HEAD * 50)[:-9], "not readable as JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_messages(tmp_path, data, message):
    assert message in refusal(tmp_path / "a.json", data)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_fault_deep_in_a_file_names_its_record(tmp_path, workers):
    text = json.dumps(many(100)).replace('{"id": 250, ', '{"id": 250,, ')
    offset = text.index(",,") + 1
    message = refusal(tmp_path / "a.json", text.encode(), chunk=3000, workers=workers)
    assert f"byte {offset:,}, in annotations[250]: invalid JSON" in message


def test_the_invalid_real_file(corpus_file):
    assert "byte 64,809: invalid JSON" in refusal(corpus_file("coco-examples-invalid-trailing-comma.json"))


def test_what_is_not_a_file(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent.json")
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    assert "--combine" in refusal(tmp_path)


@pytest.mark.parametrize("depth", [limits.NESTING, 100_000])
@pytest.mark.parametrize("before", [0, 2000])
def test_nesting_past_the_limit(tmp_path, depth, before):
    record = b'{"image_id": 1, "x": %s}'
    records = [record % b"1"] * before + [record % (b"[" * depth + b"]" * depth)] + [record % b"1"] * before
    message = refusal(tmp_path / "a.json", HEAD + b", ".join(records) + b"]}", chunk=5000)
    assert f"in annotations[{before}]: this value is nested more than the limit of 100" in message


def test_nesting_at_the_limit_can_be_read_and_copied(tmp_path):
    import copy

    deep = json.loads("[" * (limits.NESTING - 1) + "]" * (limits.NESTING - 1))
    path = write(tmp_path / "a.json", document([image(1)], [annotation(1, 1, x=deep)]))
    assert copy.deepcopy(LightCocoDataset(path)[0])["annotations"][0]["x"] == deep


@pytest.mark.parametrize(("head", "place"), [(HEAD + b'{"x": "', "annotations[0]"), (b'{"info": "', "info")])
def test_a_value_past_the_size_limit(tmp_path, head, place):
    message = refusal(tmp_path / "a.json", head + b"x" * limits.RECORD_BYTES + b'"}]}')
    assert f"in {place}: this value is larger than the limit of 64 MiB" in message


@pytest.mark.parametrize("limit", [1000, 9000])
def test_one_image_past_its_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, "IMAGE_BYTES", limit)
    path = write(tmp_path / "a.json", document([image(7)], [annotation(n, 7, x="x" * 900) for n in range(10)]))
    assert "the annotations of one image (id 7" in refusal(path)


def test_a_file_keyed_by_image_name(tmp_path):
    assert "top-level keys" in refusal(write(tmp_path / "a.json", {f"{n}.jpg": {} for n in range(2000)}))


def test_too_little_free_space(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(StoreError, match="MB are free"):
        lightcoco.convert(write(tmp_path / "a.json", many(5)))
    assert os.listdir(tmp_path) == ["a.json"]


def test_nothing_but_a_store_is_overwritten(tmp_path):
    path = write(tmp_path / "a.json", many(5))
    (tmp_path / "photos").mkdir()
    foreign = write(tmp_path / "photos" / "manifest.json", {"format": "other"})
    for output in (tmp_path / "photos", tmp_path, path):
        with pytest.raises(StoreError, match="is not a store"):
            lightcoco.convert(path, output, force=True)
    assert os.listdir(foreign.parent) == ["manifest.json"] and json.loads(path.read_text()) == many(5)

    store = lightcoco.convert(path)
    notes = write(store / "notes.json", "mine")
    assert_exports_equal(lightcoco.convert(path, force=True), many(5))
    assert notes.exists()
    for arguments in ((store, store / "manifest.json"), (path, path)):
        with pytest.raises(lightcoco.LightCocoError, match="Choose another output"):
            lightcoco.export(*arguments)
