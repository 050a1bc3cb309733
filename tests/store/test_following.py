"""A store at its default place follows its source."""

import shutil

import pytest
from helpers import document, image, load, many, write

import lightcoco
from lightcoco import LightCocoDataset


def tag(name):
    return LightCocoDataset(name)[0]["annotations"][0]["tag"]


@pytest.mark.parametrize(
    "how", ["beside", "named so", "in the cache", "read-only", "linked to", "moved", "moved, linked to"]
)
def test_it_follows_while_the_source_exists(tmp_path, monkeypatch, caplog, how):
    (folder := tmp_path / "data").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("LIGHTCOCO_STORES", "cache" if how == "in the cache" else "beside")
        store = lightcoco.convert(
            write(folder / "a.json", many(3)), folder / "a.lightcoco" if how == "named so" else None
        )
    if how == "read-only":
        store.chmod(0o555)
    if "moved" in how:
        folder = folder.rename(tmp_path / "moved")
        store = folder / store.name
    if "linked to" in how:
        (link := tmp_path / "latest").symlink_to(store)
        store = link
    write(folder / "a.json", many(3, "b"))
    assert tag(store) == "b" and not caplog.messages
    assert not load(store / "manifest.json")["source"]["named"]
    (folder / "a.json").unlink()
    assert tag(store) == ("a" if how == "read-only" else "b")


def test_the_store_of_a_folder_follows_too(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    write(folder / "0.json", document([image(0)], []))
    store = lightcoco.convert(folder, combine=True)
    write(folder / "1.json", document([image(1)], []))
    assert len(LightCocoDataset(store)) == 2


@pytest.mark.parametrize("name", ["other.lightcoco", "backup/a.lightcoco"])
def test_another_name_makes_a_snapshot(tmp_path, caplog, name):
    store = lightcoco.convert(path := write(tmp_path / "a.json", many(3)))
    snapshot = shutil.copytree(store, tmp_path / name)
    write(path, many(3, "b"))
    assert (tag(store), tag(snapshot)) == ("b", "a") and f"{snapshot} is older than its source" in caplog.text
