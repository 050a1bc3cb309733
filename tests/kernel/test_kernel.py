"""The compiled kernel against plain Python and `json`, and the package without it."""

import itertools
import json
import random
import struct
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from helpers import (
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
    write,
)
from pycocotools import mask

import lightcoco
from lightcoco import LightCocoDataset, StoreError, _kernel
from lightcoco._base import log
from lightcoco._convert.scan import fields
from lightcoco._convert.scan.chunk import Elements
from lightcoco._convert.scan.runs import stable_order
from lightcoco._kernel import plain
from lightcoco._kernel.layout import INDEXED_KEYS, Role
from lightcoco._serve.records.text import CurveSampler
from lightcoco._store import payloads
from lightcoco._store.reader import Store
from tools import fuzz_kernel

compiled = pytest.mark.skipif(not _kernel.is_compiled(), reason="the kernel is not compiled")


def packed(text):
    return _kernel.backend.scan(text, 0, len(text), False, True, Role.ITEMS, INDEXED_KEYS)[5]


@compiled
@pytest.mark.parametrize("check", [fuzz_kernel.check_scanner, fuzz_kernel.check_unpacker])
def test_the_kernel_equals_plain_python(check):
    assert 100 < sum(check(random.Random(seed)) for seed in range(600)) < 550


@pytest.mark.parametrize("batch_bytes", [1, 600])
def test_the_fast_parsers_give_the_rows_that_json_gives(monkeypatch, batch_bytes):
    def by_json(chunk, indices, keys):
        records, is_odd = zip(*(fields._parse(chunk, index) for index in indices.tolist()))
        return fields.Batch(indices, list(records), np.array(is_odd))

    def rows():
        elements = Elements("", True, Role.ANNOTATIONS, fuzz_kernel.KEYS)
        return [fuzz_kernel.indexed(plain, elements, text, 0, 0, len(text), True)[1] for text in texts]

    shapes = ["[[1,2,3,4,5,6]]", "[[1,2,3,4,5,6],7]", "[]", "[1]", "[[]]", "[[1]]", "0", "1", '[[1,2,3,4,5,"6,7"]]']
    shapes += ["[1, 1.0]", "[1,1e0]", "[1, 11]", "[11,1]", "[1,1 ]", "[1, true]"]
    shapes += [f"[{'1,' * 15}{last}]" for last in (1, 2**53, 2**53 + 1, 2**63, "1e308", "1E+309", "true", '"\\ud800"')]
    texts = [
        ",".join(f'{{"segmentation": {s}, "bezier_pts": {s}, "rec": {s}}}' for s in shapes[:n]).encode() + b"]"
        for n in range(1, len(shapes) + 1)
    ]
    texts += [fuzz_kernel.random_records(random.Random(seed)) for seed in range(150)]
    monkeypatch.setattr(fields, "_BATCH_BYTES", batch_bytes)
    fast = rows()
    monkeypatch.setattr(fields, "_parse_all", by_json)
    monkeypatch.setattr(fields, "_BATCH_BYTES", 1 << 30)
    assert fast == rows()


@pytest.mark.parametrize("bits", [1, 20, 52, 53, 54, 63])
def test_keys_are_ordered_as_by_a_stable_sort(bits):
    keys = np.random.RandomState(0).choice([-(2**bits), -1, 0, 1, 2**bits - 1], 500)
    for each in (keys, np.sort(keys), keys[:0]):
        assert stable_order(each).tolist() == np.argsort(each, kind="stable").tolist()


def test_msgspec_checks_no_text_that_json_refuses():
    for value in (b"9" * 4301, b'"\xff"', b'"\x01"', b'"\\x"', b"01", b"[" * 100 + b"]" * 100, b"[1,]", b"1 2"):
        text = b'{"a": 1}, {"a": %b}, {"a": 1}, {"a": 1}]' % value
        is_limited = len(value) < 4301 or hasattr(sys, "get_int_max_str_digits")
        assert len(plain.scan(text, 0, len(text), True, True, Role.NONE, ())[3]) == (16 if is_limited else 64), value


@compiled
def test_both_scanners_stop_at_the_same_broken_number():
    for letters, padding in itertools.product(itertools.product(b"01.e- ", repeat=5), (b"", b" " * 8)):
        text = bytes(letters) + padding
        ours, theirs = (each.scan(text, 0, len(text), False, True, Role.NONE, ()) for each in (_kernel.backend, plain))
        assert (ours[:2], ours[3]) == (theirs[:2], theirs[3]), text


@compiled
def test_vector_instructions_change_no_byte():
    for letters, lead in itertools.product(itertools.product(b"01./, ", repeat=5), (b"", b"7.25, " * 10 + b"1")):
        text = b'{"bbox": [%b%b]}' % (lead, bytes(letters)) + b" " * 80
        arguments = text, 0, len(text), False, True, Role.ITEMS, INDEXED_KEYS
        assert _kernel.backend.scan(*arguments) == _kernel.backend.scan(*arguments, False), text


@compiled
def test_an_integer_past_64_bits_is_damage():
    data = packed(b'{"id": -9223372036854775807}')
    assert _kernel.backend.unpack(data, 0, len(data), INDEXED_KEYS, None) == [{"id": 1 - 2**63}]
    with pytest.raises(ValueError):
        _kernel.backend.unpack(data[:-1] + b"\x03", 0, len(data), INDEXED_KEYS, None)


@compiled
def test_floats_are_correctly_rounded():
    rng, texts = random.Random(0), ["-0.0", "0e0", "5e-324", "2e-324", "1.7976931348623157e308", "9007199254740993.0"]
    for _ in range(4000):
        low = rng.choice(
            [
                rng.uniform(0, 1000),
                rng.random() / 1e6,
                struct.unpack("d", rng.getrandbits(62).to_bytes(8, sys.byteorder))[0],
            ]
        )
        halfway = (Decimal(low) + Decimal(float(np.nextafter(low, np.inf)))) / 2
        texts += [repr(low), *(f"{halfway:.{digits}e}" for digits in (14, 16, 18, 19, 27)), f"{halfway:.19f}"]
    # Exactly between two doubles, and then a digit far away.
    texts += [f"9007199254740993.{'0' * zeros}{last}" for zeros in (1, 900) for last in (0, 1)]
    text = ('{"x": [%s]}' % ", ".join(texts)).encode()  # noqa: UP031
    data = packed(text)
    assert len(data) < 10 * len(texts)  # so it was not kept as text
    assert_same(_kernel.backend.unpack(data, 0, len(data), INDEXED_KEYS, None), [json.loads(text)])


@compiled
@pytest.mark.parametrize("size", [1, 7, 100, 10_000])
def test_equal_values_are_one_object_wherever_a_piece_ends(size):
    values = ["a cat", "猫", "a\nb", "x" * 999, 1000, 1000.0, 2.5, 1 / 3, 2**60]
    text = json.dumps([values, [*values, float("nan")], [1000] * 300]).encode()
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    (loaded,) = _kernel.backend.load_json(pieces, json.JSONDecoder().scan_once, False)
    assert repr(loaded) == repr(json.loads(text))
    assert list(map(id, loaded[0])) == list(map(id, loaded[1][:-1])) and set(map(id, loaded[2])) == {id(loaded[0][4])}


@compiled
def test_curves_agree_to_the_last_bit(monkeypatch):
    curves = [[*row[:8], *map(int, row[8:])] for row in np.random.RandomState(0).uniform(-9, 999, (50, 16)).tolist()]
    ours = CurveSampler(25).sample(curves)
    monkeypatch.setattr(_kernel, "backend", plain)
    assert_same(ours, CurveSampler(25).sample(curves))


@compiled
def test_the_kernel_compresses_rle_as_pycocotools_does(tmp_path):
    rng = random.Random(0)
    # Each starts with a short run, because pycocotools overruns its buffer if all take six characters.
    runs = [[9, *(rng.randrange(2**bits) for _ in range(n))] for bits in range(1, 29) for n in (0, 1, 2, 3, 60)]
    runs += [[0, 0, 0, 2**bits + step, 0, 0] for bits in range(28) for step in (-1, 0, 1)]
    usual = [{"counts": counts, "size": [5, 700]} for counts in runs] + [{"size": [0, 1], "counts": [1, 2]}]
    others = [{"counts": [2.0, 1], "size": [1, 3]}, {"counts": [3], "size": [1, 3], "x": 0}]
    nested = {"segmentation": usual[0]}
    annotations = [annotation(n, 1, segmentation=rle, custom=nested) for n, rle in enumerate(usual + others)]
    store = lightcoco.convert(write(tmp_path / "a.json", document([image(1)], annotations)))
    expected = [mask.frPyObjects(rle, *rle["size"]) for rle in usual + others]
    for keys in (None, ["custom"], ["custom", "no such key"]):
        (record,) = LightCocoDataset(store, extra_annotation_keys=keys)
        assert_same([each["segmentation"] for each in record["annotations"]], expected, key_order=True)
        assert all(each["custom"] == nested for each in record["annotations"])
    opened = Store.open(store)
    _, read, _ = opened.blocks[0].read(0, opened.choice()._replace(compresses_rle=True))
    assert [type(each["segmentation"]["counts"]) for each in read] == [bytes] * len(usual) + [list] * len(others)


@compiled
def test_unpacking_leaks_nothing():
    data = packed(b'{"id": 1000, "bbox": [1.5, 2000], "other": {"a": ["text", null]}, "id": 2000} {"x": NaN}')
    data += packed(b'{"segmentation": {"counts": [1000, 3], "size": [1000, 2]}}')

    def read():
        for end in range(len(data) + 1):
            for choice in (None, bytes([2] + [1] * 255)):
                try:
                    _kernel.backend.unpack(data, 0, end, INDEXED_KEYS, choice)
                    _kernel.backend.unpack_row(fuzz_kernel.one_row(data[:end]), 0, INDEXED_KEYS, choice, True)
                    _kernel.backend.unpack_each(data[:end], np.zeros(1, np.int64), INDEXED_KEYS, choice is None)
                except ValueError:
                    continue

    tracemalloc.start()
    try:
        read()
        before, references = tracemalloc.get_traced_memory()[0], sys.getrefcount(INDEXED_KEYS[5])
        for _ in range(300):
            read()
        after = tracemalloc.get_traced_memory()[0], sys.getrefcount(INDEXED_KEYS[5])
    finally:
        tracemalloc.stop()
    assert after[0] - before < 5000 and after[1] == references


@compiled
@pytest.mark.parametrize("name", VALID_CORPUS)
def test_real_files_give_one_store_with_and_without_the_kernel(corpus_file, monkeypatch, name):
    path = corpus_file(name)
    text, small = (Store.open(lightcoco.convert(path, path.with_name(c), compression=c)) for c in ("none", "packed"))
    assert small.size < text.size or path.stat().st_size < 100_000
    monkeypatch.setattr(_kernel, "backend", plain)
    assert Store.open(lightcoco.convert(path)).contents == text.contents


@compiled
def test_without_the_kernel_version_1_is_written_and_version_2_is_read(tmp_path, monkeypatch, caplog):
    content = many(30)
    content["annotations"][3].update(odd=float("inf"), bbox=[0.1, 2, 3e-3, 1 / 3])
    store = lightcoco.convert(path := write(tmp_path / "a.json", content))
    expected = [list(LightCocoDataset(store, extra_annotation_keys=keys)) for keys in (None, ["tag"])]
    monkeypatch.setattr(_kernel, "backend", plain)
    monkeypatch.setattr(log, "_said", set())
    assert lightcoco.info(path)["format_version"] == 2
    assert_exports_equal(store, content)
    assert_same(
        [list(LightCocoDataset(path, extra_annotation_keys=k)) for k in (None, ["tag"])], expected, key_order=True
    )
    for name in ("b.json", "c.json"):
        assert lightcoco.info(write(tmp_path / name, content))["format_version"] == 1
    assert caplog.text.count("without a C compiler") == 1


@compiled
def test_versions_follow_the_compression_and_nothing_is_converted_unasked(tmp_path):
    path = write(tmp_path / "a.json", many(9))
    for name, version in [("zstd", 1), ("none", 1), ("packed", 2)]:
        manifest = (lightcoco.convert(path, compression=name) / "manifest.json").read_bytes()
        assert json.loads(manifest)["version"] == lightcoco.info(path)["format_version"] == version
        assert (lightcoco.convert(path) / "manifest.json").read_bytes() == manifest


@compiled
def test_keys_that_are_data_leave_the_table_bounded(tmp_path):
    annotations = [annotation(n, 1, votes={f"user {n // 2}": n}, **{f"é{n // 2}": 0}) for n in range(2000)]
    store = convert_in_pieces(write(tmp_path / "a.json", content := document([image(1)], annotations)), chunk=50_000)
    assert len(Store.open(store).contents.keys) == 255
    assert_same(list(LightCocoDataset(store, format="coco")), joined(content), key_order=True)
    assert LightCocoDataset(store, extra_annotation_keys=["é999"])[0]["annotations"][-1]["é999"] == 0


@compiled
def test_a_damaged_store_raises_or_fails_to_verify(tmp_path):
    store = lightcoco.convert(write(tmp_path / "a.json", many(40)))
    (shard,) = store.glob("g-*/records-*")
    whole, rng, noticed = shard.read_bytes(), random.Random(0), 0
    for _ in range(150):
        data = bytearray(whole)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        shard.unlink()
        shard.write_bytes(data)
        try:
            for block in Store.open(store).blocks:
                for row in range(block.records.count):
                    block.read(row)
                block.annotation_texts(np.arange(block.annotations.count))
        except StoreError:
            noticed += 1
        with pytest.raises(StoreError, match="does not match its checksum"):
            lightcoco.verify(store)
    assert noticed > 15


def test_one_images_annotations_are_unpacked_once(tmp_path, monkeypatch):
    path = write(tmp_path / "a.json", document([image(1)], [annotation(n, 1) for n in range(50)]))
    coco = lightcoco.COCO(lightcoco.convert(path, compression="zstd"))
    frames, decompress = [], payloads._zstd._decompress
    monkeypatch.setattr(payloads._zstd, "_decompress", lambda frame: frames.append(frame) or decompress(frame))
    assert coco.loadAnns(list(range(1, 50))) == load(path)["annotations"][1:] and len(frames) == 1
