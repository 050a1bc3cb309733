"""Annotation files that are not one COCO document."""

import codecs
import gzip
import json
import pickle
import re
import shutil

import pytest
from helpers import ROOT, annotation, assert_same, cli, convert_in_pieces, document, image, load, write

import lightcoco
from lightcoco import LightCocoDataset, RecordError, SourceError

LINES = [
    {"filename": f"{n}.jpg", "images": ["a.jpg"], "regions": [{"bbox": [n, 0.5]}, {"bbox": []}]} for n in range(60)
]


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_lines(path, records, separator="\n"):
    path.write_bytes(separator.join(map(json.dumps, records)).encode())
    return path


@pytest.mark.parametrize("compression", ["packed", "none", "zstd"])
@pytest.mark.parametrize(
    ("name", "records"),
    [
        ("odvg-lines.jsonl", lines_of),
        ("nested-lines.jsonl", lines_of),
        ("record-list.json", load),
        ("data-list.json", lambda path: load(path)["data_list"]),
        ("hiertext-document.jsonl", lambda path: load(path)["annotations"]),
        ("sa1b-one-image.json", lambda path: [load(path)]),
    ],
)
def test_each_item_is_a_record_and_exports_in_its_shape(corpus_file, tmp_path, name, records, compression):
    store = lightcoco.convert(path := corpus_file(name, "shapes"), compression=compression)
    assert load(store / "manifest.json")["version"] == 2
    for dataset in (LightCocoDataset(path), pickle.loads(pickle.dumps(LightCocoDataset(path, format="coco")))):
        assert_same(list(dataset), records(path), key_order=True)
    lightcoco.export(store, tmp_path / "out")
    read = lines_of if records is lines_of else load
    assert_same(read(tmp_path / "out"), read(path), key_order=True)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt.gz"])
@pytest.mark.parametrize("separator", ["\n", "\r\n\r\n  \r\n", ""])
def test_lines_as_users_save_them(tmp_path, name, separator):
    data = codecs.BOM_UTF8 + write_lines(tmp_path / name, LINES, separator).read_bytes() + separator.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    assert_same(list(LightCocoDataset(convert_in_pieces(tmp_path / name, workers=2))), LINES)


@pytest.mark.parametrize("line", [1, 2, 41, 61])
@pytest.mark.parametrize("text", ['{"a": 1', '{"a": ', '{"a": "b', '{"a": 1,}', '{"a": "\udcff"}', "[1]", "oops"])
def test_a_bad_line_is_named(tmp_path, line, text):
    lines = list(map(json.dumps, LINES))
    lines.insert(line - 1, text)
    (tmp_path / "a.jsonl").write_bytes("\n".join(lines).encode(errors="surrogateescape"))
    with pytest.raises(SourceError, match=rf"a\.jsonl: line {line} "):
        convert_in_pieces(tmp_path / "a.jsonl", workers=2)


@pytest.mark.parametrize(
    "record",
    [
        {"caption": "a"},
        {"file_name": "a.jpg", "annotations": [{"bbox": []}]},
        LINES[0],
        {"images": []},
        {"videos": ["a.mp4"]},
        {"image_id": 1, "annotations": [{"image_id": 1}]},
    ],
)
def test_a_lone_line_is_a_record_by_its_name(tmp_path, record):
    assert list(LightCocoDataset(write_lines(tmp_path / "a.jsonl", [record]))) == [record]


def test_a_lone_object_of_another_name_is_refused_and_a_document_stays_one(tmp_path):
    with pytest.raises(SourceError, match=r"its keys are \['caption'\].*lightcoco\.share"):
        lightcoco.convert(write(tmp_path / "a.json", {"caption": "a"}))
    assert LightCocoDataset(write(tmp_path / "b.jsonl", document([image(7)], [annotation(1, 7)])))[0]["image_id"] == 7


@pytest.mark.parametrize(
    ("name", "message"),
    [("keyed-tables.json", r"lightcoco\.share"), ("stray-brackets.json", r"byte 311: the stray text '\]\\n}'")],
)
def test_shapes_that_are_refused(corpus_file, name, message):
    with pytest.raises(SourceError, match=message):
        lightcoco.convert(corpus_file(name, "shapes"))


@pytest.mark.parametrize("option", [{"image_root": "a"}, {"filter_empty": True}, {"format": "deepsolo"}])
def test_an_option_that_items_would_ignore_is_refused(tmp_path, option):
    with pytest.raises(RecordError, match="as it stands"):
        LightCocoDataset(write_lines(tmp_path / "a.jsonl", LINES), **option)


@pytest.mark.parametrize("order", [1, -1])
def test_videos_with_their_tracks(tmp_path, order):
    tracks = [{"id": n, "video_id": (2, 1, 2)[n], "category_id": 1, "bboxes": [None, [1, 2, 3, 4]]} for n in range(3)]
    content = {"videos": [{"id": 2}, {"id": 1}, {"id": 3}], "annotations": tracks, "categories": [{"id": 1}]}
    path = write(tmp_path / "a.json", content := dict(list(content.items())[::order]))
    assert list(LightCocoDataset(path, format="coco")) == [
        {"id": 2, "annotations": [tracks[0], tracks[2]]},
        {"id": 1, "annotations": [tracks[1]]},
        {"id": 3, "annotations": []},
    ]
    lightcoco.export(path, tmp_path / "out.json")
    assert_same(load(tmp_path / "out.json"), content, key_order=True)
    for read in (LightCocoDataset, lightcoco.COCO):
        with pytest.raises(RecordError, match='format="coco"'):
            read(path)


def test_a_version_1_store_of_whole_records_opens_by_name_and_is_replaced_by_its_source(tmp_path):
    folder = shutil.copytree(ROOT / "tests/frozen/v1/items", tmp_path / "items")
    lightcoco.export(folder / "records.lightcoco", tmp_path / "out.json")
    assert load(tmp_path / "out.json") == load(folder / "records.json")
    assert lightcoco.info(folder / "records.lightcoco")["format_version"] == 1
    assert list(LightCocoDataset(folder / "records.lightcoco")) == load(folder / "records.json")
    assert list(LightCocoDataset(folder / "records.json")) == load(folder / "records.json")


@pytest.mark.parametrize("compression", ["packed", "none", "zstd"])
def test_a_list_whose_items_have_an_image_id(tmp_path, compression):
    items = [{"image_id": [n * 7 % 11, "a", None][n % 3], "bbox": [n, 0, 1, 1], "q": [n, 2**70]} for n in range(60)]
    items.append({"question": "and without an image?"})
    store = convert_in_pieces(write(tmp_path / "a.json", items), compression=compression)
    dataset = pickle.loads(pickle.dumps(LightCocoDataset(store)))
    assert_same(list(dataset), items, key_order=True)
    assert list(dataset[::-7]) == items[::-7] and dataset.arrays(41)["boxes"].tolist() == [[41, 0, 1, 1]]
    assert list(LightCocoDataset(store, format="coco", transform=len)) == list(map(len, items))
    with pytest.raises(RecordError, match="no option but transform"):
        LightCocoDataset(store, filter_empty=True)


def test_a_broken_document_does_not_pass_for_another_shape(tmp_path, caplog):
    content = document([image(1)], [annotation(1, 1)])
    lightcoco.convert(write_lines(tmp_path / "twice.json", [content] * 2))
    assert "whole COCO documents" in caplog.text
    content["image"] = content.pop("images")
    with pytest.raises(RecordError, match='no "images" list'):
        LightCocoDataset(write(tmp_path / "typo.json", content))


def test_a_store_made_by_a_tool_has_its_inputs_shape(tmp_path):
    line = {"images": [{"id": 1}], "annotations": [], "text": "q"}
    lightcoco.subset(write_lines(tmp_path / "a.jsonl", [line] * 3), tmp_path / "one.lightcoco", sample=1)
    assert list(LightCocoDataset(tmp_path / "one.lightcoco")) == [line]
    items = [{"image_id": 0, "annotations": []}, {"image_id": 1}]
    parts = {tmp_path / f"{n}.lightcoco": 0.5 for n in range(2)}
    lightcoco.split(write(tmp_path / "b.json", items), parts)
    assert sorted((record for part in parts for record in LightCocoDataset(part)), key=len)[::-1] == items


@pytest.mark.parametrize("name", ["video-tracks.json", "record-list.json"])
def test_what_the_first_release_combined_still_combines(corpus_file, tmp_path, name):
    store = lightcoco.convert([corpus_file(name, "shapes")], tmp_path / "all", combine=True)
    assert lightcoco.info(store)["annotations"]["count"] == 2


def test_image_keys_are_kept_or_their_loss_is_said(corpus_file, caplog):
    captions, labels = (corpus_file(name, "shapes") for name in ("image-captions.json", "image-labels.json"))
    assert LightCocoDataset(captions, extra_image_keys=["caption"])[0]["caption"] == "a red kettle"
    assert "not whole numbers" in caplog.text and "extra_image_keys" not in caplog.text
    assert [r["pos_category_ids"] for r in LightCocoDataset(labels, extra_image_keys=["pos_category_ids"])] == [
        [1],
        [1],
    ]
    assert "caption" not in LightCocoDataset(captions)[0] and re.search("'caption'.*extra_image_keys", caplog.text)


def test_annotations_without_categories_are_one_class(corpus_file, tmp_path):
    first = corpus_file("sa1b-one-image.json", "shapes")
    second = write(tmp_path / "b.json", {**load(first), "image": {**load(first)["image"], "image_id": 6}})
    dataset = LightCocoDataset(lightcoco.convert([first, second], tmp_path / "all", combine=True), filter_empty=True)
    assert [[each["category_id"] for each in record["annotations"]] for record in dataset] == [[0], [0]]
    assert dataset.class_names == ["object"]


def test_what_convert_suggests_works_and_what_will_not_read_a_file_is_said(shared, tmp_path):
    refused = ("invalid", "cut-short", "missing-comma", "keyed", "stray")
    files = [path for path in shared.glob("*/*.json*") if path.parent.name != "expected" and path.stat().st_size < 1e5]
    files = [shutil.copyfile(p, tmp_path / p.name) for p in files if not any(word in p.name for word in refused)]
    reports = cli("convert", *files).stdout.split("Wrote ")[1:]
    assert len(reports) == len(files) > 40
    for path, report in zip(files, reports):
        advice = report.splitlines()[-1]
        if advice.startswith("Next: "):
            scope = {"lightcoco": lightcoco}
            exec(advice[len("Next: ") :], scope)
            assert len(list(scope["dataset"])) == len(scope["dataset"]), path
        else:
            assert "LightCocoDataset will not read it" in advice, path
