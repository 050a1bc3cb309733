"""Stores that nobody asked for leave no trace beside their source, and only so much in the cache directory."""

import pickle

import pytest
from helpers import many, write

import lightcoco
from lightcoco._open import open_unasked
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
