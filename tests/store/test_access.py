"""What is made from a file is no more readable than that file."""

import os
import stat
import struct
import tempfile
from pathlib import Path

import pytest
from helpers import document, image, many, on_ranks, write

import lightcoco
from lightcoco import LightCocoDataset
from lightcoco._base.access import PRIVATE, Access
from lightcoco._places.opening import open_unasked
from lightcoco._tools.cache import prune

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes owners")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def source(path, mode, content=None, group=-1):
    os.chown(write(path, content or many(9)), -1, group)
    path.chmod(mode)
    return path


def modes(*paths):
    """The permissions of the group and of others, without the bit to enter a folder."""
    return {each.stat().st_mode & 0o066 for path in paths for each in (path, *path.rglob("*"))}


@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0), (0o400, 0), (0o604, 0), (0o640, 0o040), (0o666, 0o044)])
def test_a_store_its_indexes_and_its_export(tmp_path, mode, expected):
    path = source(tmp_path / "a.json", mode)
    store = LightCocoDataset(path, filter_empty=True).path
    lightcoco.export(store, tmp_path / "new.json")
    lightcoco.export(path, write(tmp_path / "replaced.json", {}))
    assert list(store.glob("g-*/cache/*")) and modes(store, tmp_path / "new.json", tmp_path / "replaced.json") == {
        expected
    }


def test_a_source_that_is_made_private_later(tmp_path):
    store = lightcoco.convert(path := source(tmp_path / "a.json", 0o644))
    path.chmod(0o600)
    lightcoco.export(path, tmp_path / "out.json")
    lightcoco.convert(path, force=True)
    assert modes(tmp_path / "out.json", *store.glob("g-*/*.*")) == {0} and stat.S_IMODE(store.stat().st_mode) == 0o700


@as_root
@pytest.mark.parametrize(("groups", "expected"), [((5001, 5001), 0o040), ((5001, 5002), 0)])
def test_only_a_group_that_may_read_every_source(tmp_path, groups, expected):
    parts = [source(tmp_path / f"{n}.json", 0o640, document([image(n)], []), group) for n, group in enumerate(groups)]
    store = lightcoco.convert(
        [*parts, source(tmp_path / "public.json", 0o644, document([image(9)], []))], tmp_path / "all", combine=True
    )
    assert modes(store) == {expected}
    assert not expected or {each.stat().st_gid for each in (store, *store.rglob("*"))} == {5001}


def test_the_mask_of_an_access_control_list_is_not_the_groups_right(tmp_path):
    path = source(tmp_path / "a.json", 0o600)
    entries = [(1, 6, -1), (2, 4, 5001), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # as after `setfacl -m u:5001:r`
    try:
        os.setxattr(path, "system.posix_acl_access", b"\2\0\0\0" + b"".join(struct.pack("<HHi", *e) for e in entries))
    except (OSError, AttributeError):
        pytest.skip("there are no access control lists here")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640 and Access.of([path]) == PRIVATE


def test_entries_of_the_cache_directory(tmp_path, private_cache, monkeypatch):
    tmp_path.chmod(0o700)  # which alone keeps others from these files
    store = lightcoco.convert(source(tmp_path / "a.json", 0o644))
    next(store.glob("g-*")).chmod(0o555)
    LightCocoDataset(store, filter_empty=True)
    open_unasked(source(tmp_path / "b.json", 0o644))
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    LightCocoDataset(store), LightCocoDataset(source(tmp_path / "c.json", 0o644))
    entries = list(private_cache.glob("*/*"))
    assert len(entries) == 4 and {stat.S_IMODE(entry.stat().st_mode) for entry in entries} == {0o700}


@pytest.mark.parametrize("exists", [False, True])
def test_the_default_cache_directory_is_private(tmp_path, monkeypatch, exists):
    monkeypatch.delenv("LIGHTCOCO_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / name))
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    if exists:
        (tmp_path / "lightcoco").mkdir()
    lightcoco.convert(source(tmp_path / "a.json", 0o644))
    assert stat.S_IMODE((tmp_path / "lightcoco").stat().st_mode) == 0o700


def test_a_link_does_not_open_what_a_folder_keeps_private(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (link := tmp_path / "a.json").symlink_to(source(tmp_path / "private/a.json", 0o644))
    assert stat.S_IMODE(lightcoco.convert(link).stat().st_mode) == 0o700


def test_the_users_own_files_in_the_cache_directory_are_not_its_entries(private_cache, monkeypatch):
    (private_cache / "coco").mkdir(parents=True)
    store = lightcoco.convert(write(private_cache / "coco/a.json", many(9)))
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    assert LightCocoDataset(store).path.parent == private_cache / "stores"


@pytest.fixture
def public(monkeypatch):
    """A folder that all may read, with a cache directory that all may write. pytest's own folders are private."""
    with tempfile.TemporaryDirectory() as name:
        (cache := Path(name, "cache")).mkdir()
        cache.parent.chmod(0o755), cache.chmod(0o777)
        monkeypatch.setenv("LIGHTCOCO_CACHE", str(cache))
        yield cache.parent


def as_another_user(function):
    def call():
        os.setgid(5001), os.setuid(5001)
        return function()

    (result,), log = on_ranks(call)
    return result, log


@as_root
def test_a_reader_who_is_kept_out_of_a_store_makes_their_own(public, monkeypatch):
    LightCocoDataset(path := source(public / "a.json", 0o600))
    with monkeypatch.context() as patch:
        patch.setenv("LIGHTCOCO_STORES", "cache")
        LightCocoDataset(path)
    path.chmod(0o644)
    assert as_another_user(lambda: (open_unasked(path).images.count, len(LightCocoDataset(path))))[0] == (9, 9)


@as_root
def test_anothers_store_in_the_cache_serves_until_its_source_changes(public, monkeypatch):
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    store = LightCocoDataset(path := source(public / "a.json", 0o644)).path
    assert as_another_user(lambda: LightCocoDataset(path).path)[0] == store
    source(path, 0o644, many(5))
    assert as_another_user(lambda: [len(LightCocoDataset(name)) for name in (path, store)])[0] == [5, 5]


@as_root
def test_pruning_leaves_what_is_anothers(public, monkeypatch):
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    store = lightcoco.convert(source(public / "a.json", 0o600))
    debris = store.with_name(f".staging-00000000-1-{'0' * 32}")
    (debris / "file").mkdir(parents=True), debris.chmod(0o700), os.utime(debris, (0, 0))
    assert as_another_user(lambda: list(prune(None, 0)))[0] == []
    assert set(store.parent.iterdir()) == {store, debris}


@as_root
def test_a_store_whose_source_cannot_be_compared_says_so(public):
    store = lightcoco.convert(path := source(public / "a.json", 0o644, many(9, "a")))
    source(path, 0o600, many(9, "b"))
    assert "a.json may have changed, and cannot be read" in as_another_user(lambda: len(LightCocoDataset(store)))[1]
