"""The format as docs/reference/format.md describes it, and as earlier releases wrote it."""

import pickle
import re
import shutil

import pytest
from helpers import ROOT, assert_exports_equal, assert_same, convert_in_pieces, joined, load, many, write

import lightcoco
from lightcoco import LightCocoDataset
from lightcoco._store.reader import Store

PAGE = (ROOT / "docs/reference/format.md").read_text(encoding="utf-8")
READER, AS_ONE_TABLE, UNPACKER = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
FROZEN = sorted((ROOT / "tests/frozen").glob("v*/*.lightcoco"))


@pytest.mark.parametrize("frozen", FROZEN, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_frozen_store_opens_whole(tmp_path, frozen):
    store, source = shutil.copytree(frozen, tmp_path / frozen.name), load(frozen.with_name("source.json"))
    lightcoco.verify(store)
    assert_exports_equal(store, source)
    assert_same(list(LightCocoDataset(store, format="coco")), joined(source))

    def served(**options):
        return {r["image_id"]: [a["category_id"] for a in r["annotations"]] for r in LightCocoDataset(store, **options)}

    assert served() == {1: [1], 2: [0], 3: [0], 4: []}
    assert served(filter_empty=True) == {1: [1], 3: [0]}
    assert served(min_keypoints=1) == {3: [0]}
    assert served(format="deepsolo", voc_size=96) == {2: [0], 3: [0]}
    assert LightCocoDataset(store).arrays(0)["boxes"].tolist() == [[0.1, 2, 3, 4]]
    assert lightcoco.COCO(store).loadAnns(["b", 3]) == source["annotations"][1:3]


@pytest.mark.parametrize("compression", ["packed", "none", "zstd"])
def test_frozen_stores_of_other_shapes(tmp_path, compression):
    folder = shutil.copytree(ROOT / "tests/frozen/v2/items", tmp_path / "items")
    lines = [{"filename": "a.jpg", "boxes": [[1, 2.5]]}, {"filename": "b.jpg", "score": float("nan")}]
    assert_same(list(LightCocoDataset(folder / f"lines-{compression}.lightcoco")), lines)
    assert_exports_equal(folder / "videos-packed.lightcoco", load(folder / "videos.json"))


def test_datasets_that_the_first_release_pickled(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/frozen/v1", tmp_path / "v1"))  # the pickle's paths are relative
    old, source = pickle.loads((tmp_path / "v1/datasets.pickle").read_bytes()), load("source.json")
    for each in (old, pickle.loads(pickle.dumps(old))):
        assert [record["file_name"] for record in each["filtered"]] == ["root/3.jpg"]
        assert_same(list(each["coco"]), joined(source))
        assert [record["annotations"][0]["polyline"].shape for record in each["text"]] == [(25, 2)] * 2
        assert each["COCO"].loadAnns(["b", 3]) == source["annotations"][1:3]


@pytest.mark.parametrize("compression", ["packed", "none", "zstd"])
def test_the_pages_reader(tmp_path, compression):
    store, scope = convert_in_pieces(write(tmp_path / "a.json", many(30)), compression=compression), {}
    exec(UNPACKER + READER, scope)
    assert (ROOT / "lightcoco/_kernel/reference.py").read_text().endswith(UNPACKER)
    assert [{**image, "annotations": own} for image, own in scope["read_images"](store)] == joined(many(30))


def test_duckdb_and_polars_read_all_shards_as_one_table(tmp_path):
    duckdb, polars = pytest.importorskip("duckdb"), pytest.importorskip("polars")
    content = many(30)
    content["annotations"][-1].update(category_id=70_000, area=0.1)  # one shard needs wider columns than the others
    generation = Store.open(convert_in_pieces(write(tmp_path / "a.json", content))).folder
    scope = {"generation": generation}
    exec(AS_ONE_TABLE, scope)
    annotations = scope["annotations"]
    assert len(annotations.files) > 2
    assert duckdb.sql("select count(*), max(category_id), min(area) from annotations").fetchall() == [(90, 70_000, 0.1)]
    assert polars.scan_ipc(scope["files"]).collect()["bbox"].to_list() == [[2, 3, 10, 12]] * 90
    assert polars.scan_ipc(sorted(generation.glob("records-*"))).collect()["id"].to_list() == list(range(30))


def test_the_page_names_every_column(tmp_path):
    path = write(tmp_path / "a.json", many(3))
    blocks = [Store.open(lightcoco.convert(path, compression=name)).blocks[0] for name in ("packed", "none")]
    for table in ("records", "annotations"):
        section = PAGE.split(f"## {table}-N.arrow")[1].split("\n## ")[0]
        documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
        assert sorted(documented) == sorted({name for b in blocks for name in getattr(b, table).arrow().schema.names})
