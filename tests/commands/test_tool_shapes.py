"""The tools on files that are not one COCO document of images."""

import json

import pytest
from helpers import assert_same, document, load, write
from quick import command

import lightcoco
from lightcoco import LightCocoError

# Where each file has its records: in lines, as the whole list, or under a key.
ITEMS = {
    "odvg-lines.jsonl": "lines",
    "nested-lines.jsonl": "lines",
    "sa1b-one-image.json": "lines",
    "record-list.json": None,
    "data-list.json": "data_list",
    "hiertext-document.jsonl": "annotations",
}


def parts(path, where):
    """A file's records, and its other values."""
    if where == "lines":
        return [json.loads(line) for line in path.read_text().splitlines()], {}
    content = load(path)
    return (content.pop(where), content) if where else (content, {})


@pytest.mark.parametrize(("name", "where"), ITEMS.items())
def test_items_keep_their_shape(corpus_file, tmp_path, name, where):
    source = corpus_file(name, "shapes")
    (records, rest), out = parts(source, where), tmp_path / f"out{source.suffix}"
    report = lightcoco.info(source, plot=tmp_path / "plot.png" if where == "data_list" else None)
    assert (report["records"], report["images"]["count"]) == ("items", len(records))
    assert set(report["images"]["fields"]) == set().union(*records)

    lightcoco.edit(source, out, lambda record: {**record, "seen": list(record)})
    assert_same(parts(out, where), ([{**each, "seen": list(each)} for each in records], rest), key_order=True)

    assert lightcoco.subset(source, tmp_path / "one.lightcoco", sample=1)["images"] == 1
    lightcoco.export(tmp_path / "one.lightcoco", out)
    assert parts(out, where) in [([each], rest) for each in records]

    assert lightcoco.validate(source)["findings"] == []
    assert lightcoco.merge([source, source], tmp_path / "two.lightcoco")["images"] == 2 * len(records)
    lightcoco.export(tmp_path / "two.lightcoco", out)
    assert parts(out, where) == (records * 2, rest)

    if len(records) > 1:
        other = out.with_name(f"other{source.suffix}")
        lightcoco.split(source, {out: 0.5, other: 0.5})
        assert parts(out, where)[0] + parts(other, where)[0] in (records, records[::-1])


def test_what_needs_ids_or_categories_is_refused(corpus_file, tmp_path):
    source, out = corpus_file("odvg-lines.jsonl", "shapes"), tmp_path / "out.jsonl"
    for attempt in (
        lambda: lightcoco.info(source, image_id=0),
        lambda: lightcoco.show(source, tmp_path / "out.png"),
        lambda: lightcoco.merge([source, source], out, same_images=True),
        lambda: lightcoco.merge([source], out, min_score=0.5),
        lambda: lightcoco.subset(source, out, image_ids=[0]),
        lambda: lightcoco.subset(source, out, categories=[0]),
        lambda: lightcoco.subset(source, out, exclude_categories=["kettle"]),
        lambda: lightcoco.subset(source, out, rename={"kettle": "pot"}),
        lambda: lightcoco.subset(source, out, drop_invalid=True),
    ):
        with pytest.raises(LightCocoError, match="one record for each item"):
            attempt()
    with pytest.raises(LightCocoError, match=r"record 1 \(from 0\): KeyError: 'detection'"):
        lightcoco.edit(source, out, lambda record: record["detection"])
    with pytest.raises(LightCocoError, match="not JSON Lines"):
        lightcoco.subset(write(tmp_path / "coco.json", document([], [])), out, sample=1)
    assert not out.exists()
    assert command("info", source).stdout.splitlines()[-1].startswith("items        2: detection (in 1), filename")


def test_items_merge_only_with_their_like(corpus_file, tmp_path):
    source, lines = corpus_file("data-list.json", "shapes"), corpus_file("odvg-lines.jsonl", "shapes")
    other = write(tmp_path / "other.json", {**load(source), "metainfo": {"classes": ["other"]}})
    coco = write(tmp_path / "coco.json", document([], []))
    for inputs, message in [([source, other], "metainfo"), ([source, lines], "shapes"), ([coco, lines], "shapes")]:
        with pytest.raises(LightCocoError, match=message):
            lightcoco.merge(inputs, tmp_path / "out.json")
    assert command("merge", lines, lines, "-o", "a.jsonl", cwd=tmp_path).stdout == "Wrote a.jsonl: 4 items\n"
    assert command("subset", lines, "--sample", "2", "-o", "a.jsonl", cwd=tmp_path).stdout == "Wrote a.jsonl: 2 items\n"


def test_too_few_lines_to_be_opened_again(corpus_file, tmp_path, caplog):
    source = corpus_file("odvg-lines.jsonl", "shapes")
    lightcoco.subset(source, tmp_path / "one.json", sample=1)
    assert "end its name in .jsonl" in caplog.text
    with pytest.raises(LightCocoError, match=r"none\.lightcoco: no record is left"):
        lightcoco.edit(source, tmp_path / "none.lightcoco", lambda record: None)
    lightcoco.merge([lightcoco.subset(source, tmp_path / "one.lightcoco", sample=1)["path"]], tmp_path / "again.json")
    assert "again.json has one line" in caplog.text


def test_videos(corpus_file, tmp_path):
    source, out = corpus_file("video-tracks.json", "shapes"), tmp_path / "out.json"
    content = load(source)
    videos, tracks = content["videos"], content["annotations"]
    assert lightcoco.validate(source)["findings"] == []
    assert lightcoco.info(source)["records"] == "videos"
    assert lightcoco.info(source, image_id=2) == {**videos[1], "annotations": tracks[1:]}

    lightcoco.subset(source, out, image_ids=[2], rename={"x": "y"})
    assert load(out) == {"videos": videos[1:], "annotations": tracks[1:], "categories": [{"id": 1, "name": "y"}]}

    lightcoco.edit(source, out, lambda video: {**video, "id": video["id"] + 2})
    moved = load(out)
    assert [each["video_id"] for each in moved["annotations"]] == [each["id"] for each in moved["videos"]] == [3, 4]

    lightcoco.merge([source, source], out)
    renumbered = [{**each, "id": each["id"] + 2} for each in moved["annotations"]]
    assert load(out) == {**content, "videos": videos + moved["videos"], "annotations": tracks + renumbered}
    lightcoco.merge([source, source], out, same_images=True)
    assert (load(out)["videos"], [each["video_id"] for each in load(out)["annotations"]]) == (videos, [1, 2, 1, 2])

    broken = write(tmp_path / "broken.json", {**content, "videos": [{**videos[0], "width": 0}, videos[1]]})
    lightcoco.subset(broken, out, drop_invalid=True)
    assert load(out) == {**content, "videos": videos[1:], "annotations": tracks[1:]}

    with pytest.raises(LightCocoError, match="the records are videos"):
        lightcoco.show(source, tmp_path / "out.png")
    with pytest.raises(LightCocoError, match="one kind"):
        lightcoco.merge([source, write(tmp_path / "coco.json", document([], []))], out)
