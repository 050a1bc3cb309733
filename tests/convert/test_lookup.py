"""A name opens its own records or an error, and a store that is out of date says so."""

import gzip
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import document, image, many, write

import lightcoco
from lightcoco import LightCocoDataset, SourceError
from lightcoco._base import files
from lightcoco._places.remote import Remote


def tag(path):
    return LightCocoDataset(path)[0]["annotations"][0]["tag"]


@pytest.mark.parametrize("other_is_gone", [False, True])
@pytest.mark.parametrize("other", ["t.json.gz", "t"])
def test_a_missing_file_never_opens_another_sources_store(tmp_path, other, other_is_gone):
    if other == "t":
        (tmp_path / "t").mkdir()
    (tmp_path / other if other != "t" else tmp_path / "t/a.json.gz").write_bytes(
        gzip.compress(json.dumps(many(3, "other")).encode())
    )
    lightcoco.convert(tmp_path / other, combine=other == "t")
    path = tmp_path / "t.json"
    if not other_is_gone:
        assert tag(write(path, many(3, "own"))) == "own"
        path.unlink()
        assert tag(path) == "own"  # from the cache directory
        lightcoco.verify(path)
        return
    shutil.move(str(tmp_path / other), str(tmp_path / "elsewhere"))
    for use in (tag, lightcoco.verify):
        with pytest.raises(SourceError, match=r"t\.json: no such file"):
            use(path)


def test_a_dangling_link_opens_only_its_present_targets_store(tmp_path):
    (link := tmp_path / "t.json").symlink_to(first := write(tmp_path / "v1.json", many(3, "first")))
    assert tag(link) == "first"
    first.unlink()
    assert tag(link) == "first"
    link.unlink()
    link.symlink_to(second := tmp_path / "v2.json")
    with pytest.raises(SourceError, match=r"no such file.*v2\.json"):
        tag(link)
    lightcoco.convert(write(second, many(3, "second")))
    second.unlink()
    assert tag(link) == "second"


@pytest.mark.parametrize("name", ["other.json", "v1/t.json"])
def test_a_store_that_was_given_the_name_stands_in_and_is_never_taken_over(tmp_path, caplog, name):
    (tmp_path / "v1").mkdir()
    store = lightcoco.convert(source := write(tmp_path / name, many(3, "other")), tmp_path / "t.lightcoco")
    assert tag(tmp_path / "t.json") == "other" and f"made from {source}" in caplog.text
    assert tag(write(tmp_path / "t.json", many(3, "own"))) == "own"
    assert tag(store) == "other" and "has changed" not in caplog.text


def test_a_store_opens_where_its_source_cannot_be_read(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError(13, "Permission denied")

    store = lightcoco.convert(path := write(tmp_path / "a.json", many(3)))
    path.touch()
    monkeypatch.setattr(files, "checksum", refuse)
    assert tag(store) == "a"


def test_only_a_signature_is_left_out_of_a_urls_identity():
    def identity(query):
        return Remote(f"http://127.0.0.1/a.json?{query}").identity

    assert identity("skip=1") != identity("skip=2") and identity("st=train") != identity("st=val")
    assert identity("skip=1&st=1&sig=a") == identity("skip=1&st=2&sig=b") != identity("skip=2&sig=a")


def test_an_edit_that_keeps_size_and_time_is_named(tmp_path, caplog):
    store = lightcoco.convert(path := write(tmp_path / "a.json", many(3, "a")), tmp_path / "elsewhere")
    before = path.stat()
    path.touch()
    assert tag(store) == "a" and not caplog.messages
    os.utime(write(path, many(3, "b")), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tag(store) == "a" and f"{path} has changed" in caplog.text


@pytest.mark.parametrize("change", ["edit", "add", "remove"])
@pytest.mark.parametrize("named_by", ["folder", "glob", "list"])
def test_a_combined_store_names_the_part_that_changed(tmp_path, caplog, change, named_by):
    (folder := tmp_path / "parts").mkdir()
    parts = [write(folder / f"{n}.json", document([image(n)], [])) for n in range(3)]
    names = {"folder": folder, "glob": folder / "*.json", "list": [folder / "0.json", folder / "[1-9].json"]}[named_by]
    store = lightcoco.convert(names, tmp_path / "all", combine=True)
    assert len(LightCocoDataset(store)) == 3 and not caplog.messages
    changed = folder / "7.json" if change == "add" else parts[1]
    changed.unlink() if change == "remove" else write(changed, document([image(7)], []))
    assert len(LightCocoDataset(store)) == 3 and f"{changed} has changed" in caplog.text


def test_of_many_readers_one_hashes_a_touched_source(tmp_path, monkeypatch):
    lightcoco.convert(path := write(tmp_path / "a.json", many(3)))
    path.touch()
    hashed, checksum = [], files.checksum

    def slow_checksum(file, *span):
        hashed.append(file)
        time.sleep(0.2)
        return checksum(file, *span)

    monkeypatch.setattr(files, "checksum", slow_checksum)
    with ThreadPoolExecutor(6) as readers:
        assert list(readers.map(tag, [path] * 6)) == ["a"] * 6
    assert hashed == [path]


def test_several_files_need_combine(tmp_path):
    with pytest.raises(SourceError, match="combine=True"):
        lightcoco.convert([tmp_path / "a.json", tmp_path / "b.json"])
