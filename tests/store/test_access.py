"""What is made from a file is no more readable than that file."""

import os
import shutil
import stat
import struct
import tempfile
from pathlib import Path

import pytest
from helpers import document, image, many, on_ranks, write

import lightcoco
from lightcoco import LightCocoDataset
from lightcoco._base.access import PRIVATE, Access
from lightcoco._open import open_unasked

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


@as_root
def test_a_reader_who_is_kept_out_of_a_store_makes_their_own(monkeypatch):
    folder = Path(tempfile.mkdtemp())  # pytest's folders are private
    try:
        for each in (folder, folder / "cache", folder / "cache/stores"):
            each.mkdir(exist_ok=True)
            each.chmod(0o777)
        monkeypatch.setenv("LIGHTCOCO_CACHE", str(folder / "cache"))
        LightCocoDataset(path := source(folder / "a.json", 0o600))
        with monkeypatch.context() as patch:
            patch.setenv("LIGHTCOCO_STORES", "cache")
            LightCocoDataset(path)
        path.chmod(0o644)

        def as_another_user():
            os.setgid(5001), os.setuid(5001)
            return open_unasked(path).images.count, len(LightCocoDataset(path))

        assert on_ranks(as_another_user)[0] == [(9, 9)]
    finally:
        shutil.rmtree(folder)
