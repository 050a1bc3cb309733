"""A store over time: changed sources, copies, generations, read-only folders and damage."""

import json
import os
import pickle
import shutil
import stat
import time

import pytest
from helpers import convert_in_pieces, load, many, write

import lightcoco
from lightcoco import LightCocoDataset, StoreError
from lightcoco._base import files
from lightcoco._cli import main
from lightcoco._convert.sources.file import Source
from lightcoco._places import lookup


def tag(dataset):
    return dataset[-1]["annotations"][0]["tag"]


def never(*arguments, **keywords):
    raise AssertionError("this should not have been needed")


@pytest.mark.parametrize("pause", [0, 0.1])
def test_a_change_of_the_same_size_and_time_is_noticed(tmp_path, pause):
    path = write(tmp_path / "a.json", many(9, "a"))
    before = path.stat()
    time.sleep(pause)
    assert tag(LightCocoDataset(path)) == "a"
    write(path, many(9, "b"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tag(LightCocoDataset(path)) == "b"


def test_a_copy_opens_without_converting_and_is_read_through_only_once(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    lightcoco.convert(write(tmp_path / "old" / "a.json", many(9)))
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "old")
    time.sleep(0.1)
    monkeypatch.setattr(lookup, "write_store", never)
    assert len(LightCocoDataset(tmp_path / "new" / "a.json")) == 9
    monkeypatch.setattr(files, "checksum", never)
    assert len(LightCocoDataset(tmp_path / "new" / "a.json")) == 9
    (tmp_path / "new" / "a.json").unlink()
    assert len(LightCocoDataset(tmp_path / "new" / "a.json")) == 9
    assert len(LightCocoDataset((tmp_path / "new" / "a.lightcoco").rename(tmp_path / "moved"))) == 9


@pytest.mark.parametrize("moment", ["before the scan", "after it"])
def test_a_source_that_changes_while_it_is_read(tmp_path, monkeypatch, moment):
    path, scan = write(tmp_path / "a.json", many(9, "a")), Source.scan
    if moment == "after it":
        monkeypatch.setattr(Source, "scan", lambda *arguments: (scan(*arguments), write(path, many(9, "b")))[0])
    else:
        monkeypatch.setattr(Source, "scan", lambda *arguments: (os.truncate(path, 99), scan(*arguments))[1])
    with pytest.raises(lightcoco.SourceError, match="changed while it was read"):
        lightcoco.convert(path)


def test_two_sources_with_one_default_store_do_not_replace_each_other(tmp_path):
    (tmp_path / "train").mkdir()
    write(tmp_path / "train" / "part.json", many(9, "a"))
    store = lightcoco.convert(tmp_path / "train", combine=True)
    assert tag(LightCocoDataset(write(tmp_path / "train.json", many(9, "b")))) == "b"
    assert tag(LightCocoDataset(store)) == "a"


def test_two_dots_after_a_link_name_the_file_that_open_reads(tmp_path):
    (tmp_path / "disk" / "coco").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "disk" / "coco")
    write(tmp_path / "a.json", many(9, "beside the link"))
    write(tmp_path / "disk" / "a.json", many(9, "on the disk"))
    assert tag(LightCocoDataset(tmp_path / "link" / ".." / "a.json")) == "on the disk"


def test_a_job_keeps_its_generation(tmp_path):
    path = write(tmp_path / "a.json", many(30, "a"))
    job = LightCocoDataset(convert_in_pieces(path), filter_empty=True)
    for_workers = pickle.dumps(job)
    assert tag(LightCocoDataset(write(path, many(30, "b")))) == "b"
    lightcoco.convert(path, force=True)
    assert tag(pickle.loads(for_workers)) == "a"
    assert tag(LightCocoDataset(write(path, many(30, "c")))) == "c"
    assert len(list(job.path.glob("g-*"))) == 2
    assert tag(job) == tag(job[5:]) == tag(pickle.loads(for_workers)) == "a"
    shutil.rmtree(job._store.folder)
    worker = pickle.loads(for_workers)
    with pytest.raises(StoreError, match="this generation is gone"):
        worker[0]


def test_compression_is_kept_until_another_is_asked_for(tmp_path):
    path = write(tmp_path / "a.json", many(9))
    lightcoco.convert(path, compression="zstd")
    assert LightCocoDataset(write(path, many(10)))._store.contents.compression == "zstd"
    assert LightCocoDataset(lightcoco.convert(path, compression="none"))._store.contents.compression == "none"


def test_a_read_only_folder_falls_back_to_the_cache(tmp_path, private_cache, monkeypatch):
    paths = [write(tmp_path / f"{name}.json", many(9, name)) for name in "ab"]
    store = lightcoco.convert(paths[0])
    for folder in (tmp_path, store, *store.glob("g-*")):
        folder.chmod(0o555)
    before = sorted(tmp_path.rglob("*"))
    converted, unconverted = (LightCocoDataset(path, filter_empty=True) for path in paths)
    assert (tag(converted), tag(unconverted)) == ("a", "b")
    assert converted.path == store and private_cache in unconverted.path.parents
    assert sorted(tmp_path.rglob("*")) == before
    monkeypatch.setenv("LIGHTCOCO_CACHE", str(tmp_path / "unwritable"))
    assert len(LightCocoDataset(store, filter_empty=True)) == 9


@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_permissions_follow_the_umask(tmp_path, umask):
    path, before = write(tmp_path / "a.json", many(9)), os.umask(umask)
    try:
        store = LightCocoDataset(lightcoco.convert(path, workers=1), filter_empty=True).path
    finally:
        os.umask(before)
    for entry in (store, *store.rglob("*")):
        assert stat.S_IMODE(entry.stat().st_mode) == (0o777 if entry.is_dir() else 0o666) & ~umask, entry


@pytest.fixture
def store(tmp_path):
    return convert_in_pieces(write(tmp_path / "a.json", many(30)))


def edit(path, change):
    content = load(path)
    change(content)
    write(path, content)


def generation(store):
    return store / load(store / "manifest.json")["generation"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: os.truncate(generation(s) / "records-00001.arrow", 100), r"records-00001.arrow.* 100 bytes"),
        (lambda s: (generation(s) / "annotations-00002.arrow").unlink(), r"annotations-00002.arrow.* missing"),
        (lambda s: (s / "manifest.json").write_text("{"), "not a lightcoco description"),
        (lambda s: (s / "manifest.json").unlink(), "not a store"),
        (lambda s: edit(s / "manifest.json", lambda m: m.update(generation="../other")), "inside the store"),
        (
            lambda s: edit(generation(s) / "contents.json", lambda c: c["skeleton"].update(name="/a")),
            "inside the store",
        ),
        (lambda s: edit(generation(s) / "contents.json", lambda c: c.update(keys=["a"])), "its checksum"),
        (lambda s: edit(generation(s) / "contents.json", lambda c: c.update(shards=7)), "not a lightcoco description"),
    ],
)
def test_damage_is_found_on_opening_and_force_repairs_it(store, damage, message):
    damage(store)
    with pytest.raises(StoreError, match=message):
        LightCocoDataset(store)
    convert_in_pieces(store.with_suffix(".json"), force=True)
    lightcoco.verify(store)


def test_a_newer_format_is_neither_read_nor_overwritten(store):
    (store / "manifest.json").write_text(json.dumps({"format": "lightcoco", "version": 3}))
    for path in (store, store.with_suffix(".json")):
        with pytest.raises(StoreError, match=r"format version 3.*Upgrade"):
            LightCocoDataset(path)


@pytest.mark.parametrize(
    "spoil", [lambda data: data.replace(b"\x06\x01a", b"\x1f\x01a"), lambda data: bytes(len(data))]
)
def test_verify_names_a_damaged_file_and_reading_it_is_an_error(store, spoil, capsys):
    assert main(["verify", str(store)]) == 0 and "every file matches" in capsys.readouterr().out
    shard = generation(store) / "records-00001.arrow"
    shard.write_bytes(spoil(shard.read_bytes()))
    assert main(["verify", str(store)]) == 1 and f"{shard} does not match its checksum" in capsys.readouterr().err
    with pytest.raises(StoreError, match=r"records-00001\.arrow"):
        list(LightCocoDataset(store))


def test_a_damaged_cache(store):
    LightCocoDataset(store, filter_empty=True)
    (view,) = generation(store).glob("cache/view-*")
    os.truncate(view, 24)
    assert len(LightCocoDataset(store, filter_empty=True)) == 30
    view.write_bytes(b"\1" + view.read_bytes()[1:])
    with pytest.raises(StoreError, match=view.name):
        lightcoco.verify(store)


def test_a_damaged_index_does_not_keep_a_store_from_being_copied(store, private_cache, monkeypatch):
    generation(store).chmod(0o555)  # so that its indexes lie in the cache directory
    LightCocoDataset(store, filter_empty=True)
    (view,) = private_cache.glob("derived/*/view-*")
    os.truncate(view, 24)
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    dataset = LightCocoDataset(store, filter_empty=True)
    assert len(dataset) == 30 and private_cache in dataset.path.parents
