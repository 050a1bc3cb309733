"""Stores that nobody asked for leave no trace beside their source, and only so much in the cache directory."""

import os
import pickle
import time

import pytest
from helpers import many, write

import lightcoco
from lightcoco._base import files
from lightcoco._places.opening import open_unasked
from lightcoco._store import cache
from lightcoco._store.orders import file_order


def test_nothing_is_written_beside_the_file(tmp_path, private_cache, caplog):
    content = many(9)
    content["annotations"][0]["image_id"] = 99
    converted, unconverted = (write(tmp_path / name, content) for name in ("a.json", "b.json"))
    beside = lightcoco.convert(converted)
    converted.touch()
    caplog.clear()
    before = sorted(tmp_path.rglob("*"))
    stores = [open_unasked(converted), open_unasked(unconverted)]
    assert stores[0].path == beside and private_cache in stores[1].path.parents
    for store in stores:
        assert len(file_order(pickle.loads(pickle.dumps(store)), "annotations")) == 27
    assert sorted(tmp_path.rglob("*")) == before and not caplog.messages


def test_a_changed_or_missing_file_is_not_served_from_its_old_store(tmp_path):
    lightcoco.convert(path := write(tmp_path / "a.json", many(9)))
    assert open_unasked(write(path, many(5))).images.count == 5
    assert open_unasked(write(path, many(6))).images.count == 6
    path.unlink()
    with pytest.raises(lightcoco.SourceError, match="no such file"):
        open_unasked(path)


def test_the_least_recently_used_go_but_none_that_is_in_use(tmp_path, monkeypatch):
    def use(name):
        return open_unasked(write(tmp_path / name, many(9))).path

    held = open_unasked(write(tmp_path / "h", many(9)))
    stores = [held.path, *map(use, "abc")]
    for age, store in enumerate(reversed(stores), 1):
        os.utime(store, (time.time() - age,) * 2)
    open_unasked(tmp_path / "a")
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    asked_for = lightcoco.convert(write(tmp_path / "asked.json", many(9)))
    monkeypatch.setenv("LIGHTCOCO_UNASKED_GB", str(4.5 * files.size_of(held.path) / 1e9))
    stores.append(use("d"))
    assert [store.exists() for store in stores] == [True, True, False, True, True]
    monkeypatch.setenv("LIGHTCOCO_UNASKED_GB", "0")
    stores.append(use("e"))
    assert [store.exists() for store in stores] == [True, False, False, False, False, True] and asked_for.exists()
    monkeypatch.setenv("LIGHTCOCO_UNASKED_GB", "much")
    with pytest.raises(lightcoco.LightCocoError, match="LIGHTCOCO_UNASKED_GB"):
        use("f")


def test_the_store_of_a_temporary_file_goes_before_older_ones(tmp_path, monkeypatch):
    old, temporary = (open_unasked(write(tmp_path / name, many(9))).path for name in "ab")
    os.utime(old, (0, 0))
    (tmp_path / "b").unlink()
    monkeypatch.setenv("LIGHTCOCO_UNASKED_GB", str(2.5 * files.size_of(old) / 1e9))
    open_unasked(write(tmp_path / "c", many(9)))
    assert old.exists() and not temporary.exists()


@pytest.mark.parametrize("is_beside", [False, True])
@pytest.mark.parametrize("pattern", ["manifest.json", "g-*/contents.json", "g-*/records-*", "g-*/skeleton.json"])
def test_a_damaged_store_is_made_again(tmp_path, pattern, is_beside):
    path = write(tmp_path / "a.json", many(9))
    (file,) = (lightcoco.convert(path) if is_beside else open_unasked(path).path).glob(pattern)
    file.write_bytes(zeros := bytes(file.stat().st_size))
    lightcoco.verify(open_unasked(path).path)
    assert (file.read_bytes() == zeros) == is_beside


def test_nothing_is_synced_and_so_a_restart_has_all_checked_again(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", None)  # a call would raise
    monkeypatch.setattr(cache, "_WORTH_A_MARK", 0)
    monkeypatch.setattr(files, "stamp_of", lambda *arguments: "unchanged")
    (file,) = open_unasked(path := write(tmp_path / "a.json", many(9))).folder.glob("records-*")
    file.write_bytes(bytes(file.stat().st_size))
    monkeypatch.setattr(cache, "boot_id", lambda: "another")
    lightcoco.verify(open_unasked(path).path)
