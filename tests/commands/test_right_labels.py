"""No tool changes which picture, class, track or text a label belongs to."""

import random

import pytest
from helpers import annotation, convert_in_pieces, document, image, load, write
from pycocotools.coco import COCO
from quick import command

import lightcoco
from lightcoco import LightCocoError, SourceError
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.combine import Collection
from lightcoco._places.lookup import ensure_store


def halves(source, **options):
    outputs = {source.with_name("train.json"): 0.5, source.with_name("val.json"): 0.5}
    return [load(report["path"]) for report in lightcoco.split(source, outputs, **options)]


def written(folder, *contents):
    return [write(folder / f"{n}.json", content) for n, content in enumerate(contents)]


def merged(folder, *contents, **options):
    return load(lightcoco.merge(written(folder, *contents), folder / "out.json", **options)["path"])


def combined(folder, *contents, chunk=10**6, **options):
    parts, options = written(folder, *contents), ConvertOptions(sizes=Sizes(chunk, 1024, 4096), **options)
    store = ensure_store(Collection(parts), folder / "all.lightcoco", options).store
    lightcoco.export(store.path, folder / "all.json")
    return load(folder / "all.json")


@pytest.mark.parametrize("key", ["video_id", "seq_id", "vid_id", "file_name"])
def test_split_keeps_videos_and_files_together(tmp_path, key):
    source = write(tmp_path / "a.json", document([image(n, **{key: f"v{n % 4}"}) for n in range(40)], []))
    train, val = ({each[key] for each in part["images"]} for part in halves(source))
    assert len(train) == len(val) == 2 and not train & val
    assert all(len({each[key] for each in part["images"]}) == 4 for part in halves(source, ungrouped=True))


def test_split_joins_the_videos_that_share_a_file(tmp_path):
    frames = [image(n, video_id=n // 2, file_name=f"{'./' * (n % 2)}{(n + 1) // 2 + n // 10}.jpg") for n in range(20)]
    source = convert_in_pieces(write(tmp_path / "a.json", document(frames, [])))
    assert sorted([each["id"] for each in part["images"]] for part in halves(source)) == [
        [*range(10)],
        [*range(10, 20)],
    ]


def test_split_of_one_video_is_refused(tmp_path):
    with pytest.raises(LightCocoError, match="--ungrouped"):
        halves(write(tmp_path / "a.json", document([image(n, seq_id=7) for n in range(4)], [])))
    assert not (tmp_path / "train.json").exists()


def test_still_images_are_no_video(tmp_path):
    source = write(tmp_path / "a.json", document([image(n, video_id=-1) for n in range(4)], []))
    assert [len(part["images"]) for part in halves(source)] == [2, 2]


def test_split_of_the_reported_file(corpus_file, tmp_path):
    source = corpus_file("split-by-group.json", "reports")
    assert "equal video_id stay together" in command("split", source, "a.json=0.5", "b.json=0.5", cwd=tmp_path).stdout
    for parts in ([load(tmp_path / "a.json"), load(tmp_path / "b.json")], halves(source, group_by="video_id")):
        train, val = ({each["video_id"] for each in part["images"]} for part in parts)
        assert train and val and not train & val


def test_labels_in_other_lists_go_with_their_image(tmp_path):
    scenes = [{"image_id": n} for n in range(4)]
    for part in halves(write(tmp_path / "a.json", document(map(image, range(4)), [], scene_annotations=scenes))):
        assert [each["image_id"] for each in part["scene_annotations"]] == [each["id"] for each in part["images"]]


def clip(name, **members):
    ids = {"video_id": 1, "track_id": 1, "instance_id": 1, "attributes": {"track_id": 1}}
    annotations = [annotation(1, 1, **ids), annotation(2, 1, **{**ids, "track_id": -1})]
    return document([image(1, file_name=name, video_id=1, seq_id="s")], annotations, **members)


LISTS = {"videos": [{"id": 1}], "tracks": [{"id": 1}]}


@pytest.mark.parametrize("lists", [({}, {}), (LISTS, {}), ({}, LISTS), (LISTS, LISTS)])
def test_merge_keeps_tracks_and_videos_apart(tmp_path, lists):
    inputs = [clip(name, **members) for name, members in zip("ab", lists)]
    result = merged(tmp_path, *inputs)
    assert [(each["video_id"], each["seq_id"]) for each in result["images"]] == [(1, "s"), (2, "s-1")]
    for field in ("video_id", "instance_id"):
        assert [each[field] for each in result["annotations"]] == [1, 1, 2, 2]
    assert [each["track_id"] for each in result["annotations"]] == [1, -1, 2, -1]
    assert [each["attributes"]["track_id"] for each in result["annotations"]] == [1, 1, 2, 2]
    listed = [{"id": number} for number, members in enumerate(lists, 1) if members]
    assert result.get("videos", []) == result.get("tracks", []) == listed
    assert {each["instance_id"] for each in merged(tmp_path, *inputs, same_videos=True)["annotations"]} == {1}


def test_added_tracks_are_new_but_their_video_is_not(tmp_path):
    result = merged(tmp_path, clip("a"), clip("a")["annotations"][:1], same_images=True)
    assert [(each["video_id"], each["track_id"]) for each in result["annotations"]] == [(1, 1), (1, -1), (1, 2)]
    with pytest.raises(LightCocoError, match="Leave out --same-videos"):
        merged(tmp_path, clip("a", **LISTS), clip("b", videos=[{"id": 1, "name": "b"}]), same_videos=True)


def test_pictures_of_different_sizes_are_never_joined(corpus_file, tmp_path):
    paths, output = [corpus_file(f"same-names-{name}.json", "reports") for name in "ab"], tmp_path / "out.json"
    for options in ({}, {"same_images": True}, {"same_folder": True}, {"prefixes": ["a", "./a"]}):
        with pytest.raises(LightCocoError, match=r"different pictures.*--prefix"):
            lightcoco.merge(paths, output, **options)
    assert not output.exists()
    command("merge", *paths, "--prefix", "a", "--prefix", "b/", "-o", output)
    pictures = [(each["file_name"], each["width"]) for each in load(output)["images"]]
    assert pictures[::3] == [("a/frame_1.jpg", 640), ("b/frame_1.jpg", 1920)]


def test_equal_names_at_one_size_need_a_decision(tmp_path):
    inputs = [document([image(1)], [annotation(n, 1, file_name="1.png")]) for n in (1, 2)]
    with pytest.raises(LightCocoError, match=r"'1\.jpg'.*--prefix.*--same-images.*--same-folder"):
        merged(tmp_path, *inputs)
    with pytest.raises(LightCocoError, match="one prefix for each input"):
        merged(tmp_path, *inputs, prefixes="a")
    assert [each["file_name"] for each in merged(tmp_path, *inputs, prefixes=["", "b"])["annotations"]] == [
        "1.png",
        "b/1.png",
    ]


def word(key, padding, length=5):
    return document([image(key)], [annotation(key, key, rec=[1, 2] + [padding] * (length - 2))])


def test_two_encodings_of_text_are_refused(tmp_path):
    for other in (word(2, 96), word(2, 0), word(2, 37, 100)):
        with pytest.raises(LightCocoError, match="rec is encoded in two ways"):
            merged(tmp_path, word(1, 37), other)
    assert len(merged(tmp_path, word(1, 37), document([], []), word(2, 37))["annotations"]) == 2


@pytest.mark.parametrize(("chunk", "compression"), [(300, "packed"), (300, "none"), (10**6, "packed")])
def test_combined_files_that_each_count_from_one(tmp_path, monkeypatch, chunk, compression):
    monkeypatch.setattr("lightcoco._store.ids._KEYS_AT_ONCE", 4)
    parts = [
        document([image(2 * n), image(2 * n + 1)], [annotation(k + 1, 2 * n + (k + 1) % 2, area=k) for k in range(6)])
        for n in range(3)
    ]
    result = combined(tmp_path, *parts, chunk=chunk, compression=compression)
    originals = [each for part in parts for each in part["annotations"]]
    assert result["annotations"] == [{**each, "id": number} for number, each in enumerate(originals, 1)]
    coco = lightcoco.COCO(tmp_path / "all.lightcoco")
    assert all([each["image_id"] for each in coco.loadAnns(coco.getAnnIds(n))] == [n] * 3 for n in range(6))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (word(2, 96), "padded with 37 and others with 96"),
        (document([image(2, file_name="1.jpg", width=9)], []), "two sizes"),
        (word(1, 37), "id 1 is listed twice, and annotation ids repeat"),
        (document([image(2, seq_id=1)], [annotation(1, 2)]), "one seq_id"),
        (document([image(2)], [annotation(1, 2, attributes={"track_id": 1})]), "one track_id"),
        (document([image(2)], [annotation(1, 2)], texts=[{"annotation_id": 1}]), "one annotation_id"),
        (document([image(2)], [annotation(1, 2, track_id=1)]), "one track_id may mean different things"),
        (document([], [], videos=[{"id": 1, "name": "b"}]), "in videos, id 1 has the name 'b'"),
    ],
)
def test_files_that_are_not_parts_of_one_dataset_do_not_combine(tmp_path, other, message):
    with pytest.raises(SourceError, match=message):
        combined(tmp_path, {**word(1, 37), "videos": [{"id": 1, "name": "a"}]}, other)


def test_a_class_is_combined_once(tmp_path):
    other = document([], [], [{"id": 1, "name": "thing", "color": "red"}])
    assert combined(tmp_path, word(1, 37), other)["categories"] == [{"id": 1, "name": "thing"}]


def test_a_quoted_id_keeps_its_meaning_until_it_is_repaired(tmp_path):
    quoted = document(map(image, range(4)), [annotation(n + 1, str(n), category_id="1") for n in range(4)])
    for part in halves(write(tmp_path / "quoted.json", quoted)):
        assert [each["image_id"] for each in part["annotations"]] == [str(each["id"]) for each in part["images"]]
    with pytest.raises(LightCocoError, match="Add --repair"):
        lightcoco.subset(tmp_path / "quoted.json", tmp_path / "out.json", categories="thing")
    for other in (document([image(1, file_name="a")], []), document([], [], [{"id": 1, "name": "other"}])):
        with pytest.raises(LightCocoError, match="differs by quotes"):
            merged(tmp_path, other, quoted)


def test_edit_keeps_references_true_and_ids_distinct(tmp_path):
    frames = [image(1, next_image_id=2), image(2, next_image_id=-1), image(3, next_image_id=1)]
    source = write(tmp_path / "a.json", document(frames, [annotation(1, 1)], scene_annotations=[{"image_id": 2}]))

    def shift(record):
        return {**record, "id": record["id"] + 1, **({"next_image_id": 3} if record["id"] == 3 else {})}

    result = load(lightcoco.edit(source, tmp_path / "out.json", shift)["path"])
    assert [each["next_image_id"] for each in result["images"]] == [3, -1, 3]
    assert result["scene_annotations"] == [{"image_id": 3}]
    with pytest.raises(LightCocoError, match="one id to several annotations"):
        lightcoco.edit(source, tmp_path / "out.json", lambda record: {**record, "annotations": [{"id": 1}]})


def test_edit_gives_no_image_the_labels_or_links_of_a_dropped_one(tmp_path):
    def compact(record):
        return None if record["id"] == 1 else {**record, "id": 1}

    scenes = [{"image_id": n, "of": f"{n}.jpg"} for n in (1, 2)]
    source = write(tmp_path / "a.json", document([image(1), image(2)], [], scene_annotations=scenes))
    result = load(lightcoco.edit(source, tmp_path / "out.json", compact)["path"])
    assert result["scene_annotations"] == [{"image_id": 1, "of": "2.jpg"}]
    source = write(tmp_path / "b.json", document([image(1), image(2, prev_image_id=1)], []))
    with pytest.raises(LightCocoError, match=r"prev_image_id 1\. That frame is gone"):
        lightcoco.edit(source, tmp_path / "out.json", compact)


def test_subset_keeps_what_belongs_to_the_images_that_stay(tmp_path):
    videos = [{"id": 1, "first_frame_image_id": 1}]
    content = document([image(n, video_id=1) for n in (1, 2)], [annotation(1, "2")], videos=videos)
    report = lightcoco.subset(write(tmp_path / "a.json", content), tmp_path / "out.json", categories="thing")
    assert load(report["path"]) == {**content, "images": content["images"][1:]}


def test_outputs_are_no_more_readable_than_any_input(tmp_path):
    private, public = written(tmp_path, document([image(1), image(2)], [annotation(1, "1")]), word(3, 37))
    private.chmod(0o600)
    (out := tmp_path / "out").mkdir()
    lightcoco.subset(private, out / "subset.lightcoco", repair=True)
    lightcoco.split(private, {out / "a.json": 0.5, out / "b.json": 0.5})
    lightcoco.merge([public, private], out / "merged.json")
    lightcoco.edit(private, out / "edited.json", lambda record: record)
    lightcoco.show(private, out / "show.png")
    lightcoco.info(private, plot=out / "info.png")
    files = [path for path in out.rglob("*") if path.is_file() and path.stat().st_size]
    assert len(files) > 8 and [path for path in files if path.stat().st_mode & 0o077] == []


def export(chance, name, offset, is_part):
    """A tool's export. Each label notes under `truth` what it belongs to, and no tool reads that."""
    names = ["cat", "dog", "ant"] if is_part else chance.sample(["cat", "dog", "ant", "bee"], 3)
    spell = chance.choice([int, int, "i{}".format]) if not is_part else int
    video_key, track_key = "video_id", chance.choice(["track_id", "instance_id"])
    images, annotations = [], []
    for key in range(offset + 1, offset + chance.randint(4, 7)):
        video = offset + key % 2 + 1
        images.append(image(spell(key), file_name=f"{key}.jpg", width=64 + len(name), **{video_key: video}))
        for _ in range(chance.randint(1, 3)):
            label, track, text = chance.randrange(3), offset + chance.randrange(3), chance.sample(range(36), 2)
            truth = [f"{name}/{key}.jpg", names[label], f"{name} {video}", f"{name} {track}", text]
            fields = {track_key: track, "rec": [*text, 37, 37], "category_id": label + 1, "truth": truth}
            fields.update(chance.choice([{}, {}, {"area": 0}, {"bbox": ["2", 3, 10, 12]}, {"segmentation": [[1] * 7]}]))
            annotations.append(annotation(10 * offset + len(annotations) + 1, spell(key), **fields))
    chance.shuffle(annotations)
    videos = {"videos": [{"id": offset + 1}, {"id": offset + 2}]} if chance.random() < 0.5 else {}
    return document(images, annotations, [{"id": n, "name": each} for n, each in enumerate(names, 1)], **videos)


def labels(path, renamed=()):
    """Checks what each label belongs to, as pycocotools reads it, and returns the truths."""
    coco, truths, videos, tracks = COCO(path), [], set(), set()
    for key, picture in coco.imgs.items():
        for each in coco.loadAnns(coco.getAnnIds([key])):
            file, category, video, track, text = each["truth"]
            assert picture["file_name"] == file and each["rec"][:2] == text
            assert coco.cats[each["category_id"]]["name"] == dict(renamed).get(category, category)
            videos.add((video, picture["video_id"]))
            tracks.add((track, (each.get("track_id"), each.get("instance_id"))))
            truths.append(each["truth"])
    for pairs in (videos, tracks):  # one to one
        assert len(pairs) == len({truth for truth, _ in pairs}) == len({key for _, key in pairs})
    return sorted(truths)


@pytest.mark.parametrize("seed", range(9))
def test_no_tool_changes_what_a_label_belongs_to(tmp_path, seed):
    chance, names, is_part = random.Random(seed), ["a", "bb", "ccc"], seed % 3 == 0
    exports = [export(chance, name, 10 * n * is_part, is_part) for n, name in enumerate(names)]
    everything, path = sorted(each["truth"] for part in exports for each in part["annotations"]), tmp_path / "all.json"
    if is_part:
        for name, part in zip(names, exports):
            part["images"] = [{**each, "file_name": f"{name}/{each['file_name']}"} for each in part["images"]]
        combined(tmp_path, *exports, chunk=chance.choice([500, 10**6]))
    else:
        lightcoco.merge(written(tmp_path, *exports), path, prefixes=names)
    assert labels(path) == everything

    content = load(path)
    for each in chance.sample(content["annotations"], 4):
        field = chance.choice(["image_id", "category_id", "id"])
        each[field] = 1 if field == "id" else str(each[field])
    damaged, path = convert_in_pieces(write(tmp_path / "damaged.json", content)), tmp_path / "mended.json"
    lightcoco.subset(damaged, path, **{chance.choice(["repair", "drop_invalid"]): True})
    assert labels(path) == everything

    halves(path, seed=seed)
    parts = [tmp_path / "val.json", tmp_path / "train.json"]
    assert not set.intersection(*({truth[2] for truth in labels(part)} for part in parts))
    # A track of these exports may be in two videos, and so in both parts.
    lightcoco.merge(parts, path, same_videos=True)
    assert labels(path) == everything

    lightcoco.edit(path, parts[0], lambda record: {**record, "id": f"new {record['id']}"})
    old, new = (each["name"] for each in chance.sample(content["categories"], 2))
    lightcoco.subset(parts[0], path, rename={old: new}, sample=5, seed=seed)
    kept = {each["file_name"] for each in load(path)["images"]}
    assert labels(path, {old: new}) == [truth for truth in everything if truth[0] in kept] != []
