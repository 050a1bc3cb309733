"""Whatever is converted comes back equal."""

import codecs
import gzip
import json
import logging
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard
from helpers import (
    SHARED,
    VALID_CORPUS,
    annotation,
    assert_exports_equal,
    assert_same,
    convert_in_pieces,
    document,
    image,
    joined,
    load,
    many,
    python,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import lightcoco
from lightcoco import LightCocoDataset
from lightcoco._convert.scan import chunk
from lightcoco._kernel.layout import Role
from lightcoco._store import orders
from lightcoco._store.manifest import read_manifest
from tools.fuzz import check_round

REFUSED_CASES = {"cut-short.json", "missing-comma.json"}
VALID_CASES = sorted({path.name for path in SHARED.glob("cases/*.json")} - REFUSED_CASES)


@pytest.mark.parametrize(
    ("folder", "name"), [("corpus", n) for n in VALID_CORPUS] + [("cases", n) for n in VALID_CASES]
)
def test_real_files_export_equal(folder, name, corpus_file):
    path = corpus_file(name, folder)
    lightcoco.export(lightcoco.convert(path), packed := path.with_name("packed.json"))
    size = max(path.stat().st_size // 8, 20_000)
    store = convert_in_pieces(path, chunk=size, block=2 * size, shard=4 * size, compression="zstd")
    lightcoco.export(store, text := path.with_name("text.json"))
    assert len({repr(load(file)) for file in (path, packed, text)}) == 1  # in values, types and order


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=6)
values = st.recursive(
    scalars | st.sampled_from(["}, {", '"annotations": [', "\\", "\ud800", 2**64, -(2**63) - 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "counts", "é"]), inner),
    max_leaves=5,
)
ids = st.sampled_from([0, 1, 1.0, True, 2, -5, "1", "007", 2**40, 2**70, 0.5, None])
FIELDS = ["id", "category_id", "bbox", "area", "iscrowd", "segmentation", "keypoints", "rec", "bezier_pts", "other"]
documents = st.fixed_dictionaries(
    {
        "images": st.lists(st.fixed_dictionaries({"id": ids}, optional={"width": values, "x": values}), max_size=8),
        "annotations": st.lists(
            st.fixed_dictionaries({"image_id": ids}, optional=dict.fromkeys(FIELDS, values)), max_size=12
        ),
    },
    optional={"categories": values, "info": values},
).flatmap(lambda content: st.permutations(list(content.items())).map(dict))


@settings(max_examples=40)
@given(
    content=documents,
    sizes=st.tuples(st.integers(8, 600), st.integers(1, 2000), st.integers(1, 5000)),
    indent=st.sampled_from([None, 1]),
    compression=st.sampled_from(["packed", "none", "zstd"]),
    workers=st.integers(1, 3),
)
def test_any_document_exports_equal(tmp_path_factory, content, sizes, indent, compression, workers):
    path = write(tmp_path_factory.mktemp("any") / "a.json", content, indent=indent)
    with ThreadPoolExecutor(workers) as executor:
        store = convert_in_pieces(path, None, *sizes, compression=compression, executor=executor, workers=workers)
    assert_exports_equal(store, load(path))
    assert_same(list(LightCocoDataset(store, format="coco")), joined(load(path)))
    alone = convert_in_pieces(path, path.with_name("alone"), *sizes, compression=compression)
    assert read_manifest(alone).generation == read_manifest(store).generation


def test_the_fuzzer_agrees_with_the_standard_library(tmp_path):
    valid = [check_round(seed, tmp_path) for seed in range(80)]
    assert 20 < sum(valid) < 60


def test_content_does_not_depend_on_the_number_of_workers(tmp_path):
    path = write(tmp_path / "a.json", many(400))
    stores = [convert_in_pieces(path, tmp_path / f"{n}", 4000, 9000, 30_000, workers=n) for n in (None, 1, 3)]
    contents = [{file.name: file.read_bytes() for file in store.glob("g-*/*")} for store in stores]
    assert len(contents[0]) > 10 and contents[0] == contents[1] == contents[2]


@pytest.mark.parametrize(
    "text",
    [
        *("NaN", "-Infinity", "1e400", "1E+999", str(2**64), str(-(2**63) - 1), "9" * 400, '"\\ud800"', '"\\uDFFF"'),
        *('"NaN"', '"}, {"', '"\\\\"', '"\\"}], \\"annotations\\": [{"', '[{"a": 1}, {"a": 2}]', "-0.0", "1.0"),
    ],
)
@pytest.mark.parametrize("field", ["area", "unindexed", "bezier_pts"])
def test_values_that_fast_parsers_get_wrong(tmp_path, text, field):
    content = many(20)
    for each in (*content["annotations"], *content["images"]):
        each[field] = 1
    content["annotations"][33][field] = content["images"][7][field] = content["info"] = "@"
    path = tmp_path / "a.json"
    path.write_text(json.dumps(content).replace('"@"', text))
    store = convert_in_pieces(path, chunk=2000)
    assert_exports_equal(store, load(path))
    assert_same(list(LightCocoDataset(store, format="coco")), joined(load(path)))


@pytest.mark.parametrize("place", ["info", "annotations"])
def test_a_long_value_may_be_cut_at_any_byte(tmp_path, monkeypatch, place):
    value = (
        '{"a": [1.2345678901234567e-5, 1697040000.5, -Infinity, "猫\\ud83d\\ude00\\\\", false], "b": 12345678901.5 }'
    )
    (path := tmp_path / "a.json").write_bytes(f"{value} , 1]".encode())
    for size in range(1, len(value) + 9):
        monkeypatch.setattr(chunk, "_OVERHANG", size)
        elements = chunk.Elements(str(path), place == "annotations", Role.NONE, ())
        assert chunk.read_chunk(elements, 0, 1).record_text(0) == value.encode()


CONTENT = document([image(1, file_name="街/é.jpg")], [annotation(1, 1)], [{"id": 1, "name": "猫"}])
TEXT = json.dumps(CONTENT, ensure_ascii=False, indent=2)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.json", codecs.BOM_UTF8 + TEXT.encode()),
        ("a.json", f"\r\n{TEXT}\n\n".replace("\n", "\r\n").encode()),
        ("a.json", TEXT.encode("utf-16")),
        ("a.json.gz", gzip.compress(TEXT.encode())),
        ("a.JSON.gz", gzip.compress(codecs.BOM_UTF8 + TEXT.encode())),
    ],
    ids=["bom", "crlf", "utf-16", "gzip", "gzip with bom"],
)
def test_files_as_users_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert lightcoco.convert(tmp_path / name) == tmp_path / "a.lightcoco"
    assert_exports_equal(tmp_path / "a.lightcoco", CONTENT)


def zstd(data, window_log=20):
    """As from a pipe, where the frame declares the whole window."""
    settings = zstandard.ZstdCompressionParameters(window_log=window_log, write_checksum=True)
    compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    return compressor.compress(data) + compressor.flush()


def skippable(kind, size):
    return struct.pack("<II", 0x184D2A50 + kind, size) + bytes(size)


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: zstd(data, window_log=31),
        lambda data: skippable(15, 5000) + zstd(data),
        lambda data: skippable(0, 0) + zstd(data[:9]) + zstd(b"") + zstd(data[9:]) + skippable(14, 9),
    ],
    ids=["long", "skippable", "frames"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_zstd_files(tmp_path, pack, encoding):
    path, data = tmp_path / "a.json.zst", pack(json.dumps(many(300)).encode(encoding))
    path.write_bytes(data)
    assert_exports_equal(lightcoco.convert(path), many(300))
    for damaged in (data[:-1], data[: len(data) // 2], data + b"stray"):
        path.write_bytes(damaged)
        with pytest.raises(lightcoco.SourceError, match="not readable as JSON"):
            lightcoco.convert(path)


@pytest.mark.parametrize(("offset", "value"), [(6, 99), (8, 1), (10, 9)], ids=["version", "password", "deflate64"])
def test_a_zip_that_python_cannot_unpack(tmp_path, offset, value):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.json", TEXT)
    data = bytearray((tmp_path / "all.zip").read_bytes())
    data[data.index(b"PK\x01\x02") + offset] = value
    (tmp_path / "all.zip").write_bytes(data)
    with pytest.raises(lightcoco.SourceError, match=r"Python cannot unpack this zip .* unzip or 7z"):
        lightcoco.convert(f"{tmp_path}/all.zip::a.json")


def test_members_of_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("annotations/a.json", TEXT)
        archive.writestr("annotations/b.json", json.dumps(many(3)))
    assert_exports_equal(lightcoco.convert(f"{tmp_path}/all.zip::annotations/a.json"), CONTENT)
    assert len(LightCocoDataset(f"{tmp_path}/all.zip::annotations/b.json")) == 3
    assert (tmp_path / "all.annotations.b.lightcoco").is_dir()
    for name in ("all.zip", "all.zip::a.json"):
        with pytest.raises(lightcoco.SourceError, match=r"annotations/a\.json"):
            lightcoco.convert(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '[{"image_id": 3, "score": 0.5}, {"image_id": 1, "score": 1}, {"image_id": 3}]',
        '{"images": [], "annotations": null}',
        '{"data_list": ["a"], "videos": [1], "images": [{"id": 1}], "annotations": []}',
        '{"images": [1], "images": [{"id": 1}]}',
        '{"images": [{"id": 1}], "a": 1, "images": [{"id": 2, "id": 3}], "a": [2]}',
        '{"splits": {"images": [1], "annotations": [{"id": 9}]}, "annotations": [{"video_id": 1}], "categories": {}}',
        '{"\\u0069mages": [{"name": "no id"}, {"name": "no id"}], "\\ud800": "", "videos": [1, [2], {"id": 3}]}',
    ],
)
def test_other_shapes_of_document(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    assert_exports_equal(convert_in_pieces(tmp_path / "a.json", chunk=16), json.loads(text))


def test_file_order_is_rebuilt_a_window_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(orders, "_WINDOW_ROWS", 7)
    monkeypatch.setattr(orders, "_TEXT_BYTES", 900)
    assert_exports_equal(convert_in_pieces(write(tmp_path / "a.json", many(30))), many(30))


@pytest.mark.parametrize("ids_at_once", [2, 1000])
def test_warnings_have_counts_and_first_examples(tmp_path, caplog, monkeypatch, ids_at_once):
    monkeypatch.setattr("lightcoco._store.ids._KEYS_AT_ONCE", ids_at_once)
    annotations = [
        annotation(5, 1),
        annotation(6, "1"),
        annotation(5, 2, category_id=9),
        annotation(5, 8, bbox=["1"] * 4),
    ]
    categories = [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]
    with caplog.at_level(logging.WARNING, "lightcoco"):
        store = lightcoco.convert(write(tmp_path / "a.json", document(map(image, [1, 2, 2]), annotations, categories)))
    assert {each.kind: (each.count, each.examples[0]) for each in read_manifest(store).warnings} == {
        "orphan-annotation": (2, "annotations[1].image_id = '1' (id 6)"),
        "id-types-differ": (1, "annotations[1].image_id = '1' (id 6)"),
        "repeated-image-id": (1, "images[1].id = 2"),
        "repeated-annotation-id": (2, "annotations[0].id = 5"),
        "unknown-category": (1, "annotations[2].category_id = 9 (id 5)"),
        "repeated-category-id": (1, "categories[0].id = 1"),
        "odd-box": (1, "annotations[3].bbox = ['1', '1', '1', '1'] (id 5)"),
    }
    assert len(caplog.messages) == 7
    assert not read_manifest(lightcoco.convert(write(tmp_path / "clean.json", many(9)))).warnings


def test_a_script_without_a_main_guard_and_a_daemonic_process(tmp_path):
    write(tmp_path / "a.json", many(50))
    (tmp_path / "script.py").write_text(
        "import lightcoco, multiprocessing\n"
        "print('ran')\n"
        "lightcoco.convert('a.json', 'first', workers=2)\n"
        "convert = lambda: lightcoco.convert('a.json', 'second', workers=2)\n"
        "daemon = multiprocessing.get_context('fork').Process(target=convert, daemon=True)\n"
        "daemon.start(); daemon.join()\n"
    )
    assert python("script.py", cwd=tmp_path).stdout == "ran\n"
    for name in ("first", "second"):
        assert_exports_equal(tmp_path / name, many(50))
