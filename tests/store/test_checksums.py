"""No record comes from a file that fails its checksum, and each copy of a file is hashed once."""

import pickle
import random
import shutil

import pytest
from helpers import convert_in_pieces, joined, many, write

import lightcoco
from lightcoco import LightCocoDataset, StoreError
from lightcoco._base import files
from lightcoco._store import cache


@pytest.fixture(params=["small", "marked"])
def store(request, tmp_path, monkeypatch):
    if request.param == "marked":
        monkeypatch.setattr(cache, "_WORTH_A_MARK", 0)
    content = many(30)
    content["images"].reverse()
    return convert_in_pieces(write(tmp_path / "a.json", content))


@pytest.fixture
def hashed(monkeypatch):
    names, original = [], files.Mapped.hashed
    monkeypatch.setattr(
        files.Mapped, "hashed", lambda file, *given: names.append(file.path.name) or original(file, *given)
    )
    return names


def read(store):
    dataset = LightCocoDataset(store, format="coco")
    return list(dataset), dataset._store.categories, [dataset.arrays(n)["boxes"].tolist() for n in range(len(dataset))]


def flip(path, bit):
    """Into a new file, since the clock may not have ticked since the last write."""
    data = bytearray(path.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    kept = path.rename(path.parents[2] / "kept")
    path.write_bytes(data)
    return lambda: kept.replace(path)


def test_an_index_is_not_synced_and_so_is_checked_again_after_a_restart(store, hashed, monkeypatch):
    monkeypatch.setattr(files, "sync", None)  # a call would raise
    monkeypatch.setattr(cache, "_WORTH_A_MARK", 0)
    read(store)
    hashed.clear()
    monkeypatch.setattr(cache, "boot_id", lambda: "another")
    read(store)
    assert hashed == [path.name for path in store.glob("g-*/cache/*.i64")] != []


def test_no_flipped_bit_is_served(store):
    expected, draw = read(store), random.Random(0)
    paths = sorted([*store.glob("g-*/*.*"), *store.glob("g-*/cache/*.i64")])
    assert {path.suffix for path in paths} == {".arrow", ".json", ".i64"}
    for path in paths * 3:
        restore = flip(path, draw.randrange(8 * path.stat().st_size))
        if path.suffix == ".i64":
            assert read(store) == expected
        else:
            with pytest.raises(StoreError, match=path.name):
                read(store)
        restore()


@pytest.mark.parametrize("store", ["marked"], indirect=True)
@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_copy_is_hashed_once_and_only_where_it_is_read(store, hashed, is_read_only):
    expected = read(store)
    assert not [name for name in hashed if not name.endswith(".i64")]  # the converter has just hashed the rest
    copy = shutil.copytree(store, store.with_name("copy"))
    for folder in copy.glob("g-*/cache") if is_read_only else ():
        folder.chmod(0o555)
    hashed.clear()
    dataset = LightCocoDataset(copy, format="coco")
    dataset[0]
    assert sum(name.startswith("records") for name in hashed) == 1
    assert read(copy) == expected and list(pickle.loads(pickle.dumps(dataset))) == read(copy)[0]
    assert sorted(hashed) == sorted(path.name for path in [*copy.glob("g-*/[ars]*"), *copy.glob("g-*/cache/*.i64")])


@pytest.mark.parametrize("store", ["marked"], indirect=True)
def test_a_repair_does_not_vouch_for_the_damaged_file_that_is_still_mapped(store):
    flip(next(store.glob("g-*/skeleton.json")), 100)
    opened = lightcoco._places.opening.open_store(store)
    convert_in_pieces(store.with_suffix(".json"), force=True)
    assert read(store)[0] == joined(many(30))[::-1]
    with pytest.raises(StoreError, match="checksum"):
        opened.member("categories")


@pytest.mark.parametrize("store", ["marked"], indirect=True)
def test_readers_learn_of_the_decay_that_verify_finds(store, monkeypatch):
    monkeypatch.setattr(files, "stamp_of", lambda *arguments: "unchanged")
    read(store)
    flip(next(store.glob("g-*/skeleton.json")), 100)
    for use in (lightcoco.verify, read):
        with pytest.raises(StoreError, match="checksum"):
            use(store)
