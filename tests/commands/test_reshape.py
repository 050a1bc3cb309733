import json
import os
from functools import partial

import pytest
from helpers import VALID_CORPUS, annotation, assert_same, convert_in_pieces, document, image, load, write
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from quick import command

import lightcoco
from lightcoco import LightCocoError

PETS = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}, {"id": 3, "name": "fish"}]
ODD = {"nan": float("nan"), "huge": 2**70, "surrogate": "\ud800"}
canonical = partial(json.dumps, sort_keys=True)


@pytest.fixture
def pets(tmp_path):
    annotations = [annotation(n, 20 - n % 19, category_id=n % 3 + 1, note=[n, 1.0]) for n in range(1, 41)]
    content = document([image(n, camera="x") for n in range(20, 0, -1)], annotations, PETS, info={"year": 1})
    return write(tmp_path / "pets.json", content)


def unordered(content):
    """Equal for documents that differ only in the order of their images and annotations."""
    members = {"annotations": content} if isinstance(content, list) else content
    return {
        key: sorted(map(canonical, value))
        if key in ("images", "videos", "annotations", "scene_annotations")
        else canonical(value)
        for key, value in members.items()
    }


def merged(tmp_path, *contents):
    paths = [write(tmp_path / f"{number}.json", content) for number, content in enumerate(contents)]
    report = lightcoco.merge(paths, tmp_path / "out.json", same_folder=True)
    return load(report["path"]), load(report["mapping"])


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_subset_by_category(pets, tmp_path, compression):
    store, content = convert_in_pieces(pets, compression=compression), load(pets)
    report = lightcoco.subset(store, tmp_path / "out.json", categories=["cat", 3])
    annotations = [each for each in content["annotations"] if each["category_id"] != 2]
    images = [each for each in content["images"] if any(a["image_id"] == each["id"] for a in annotations)]
    assert_same(load(report["path"]), document(images, annotations, PETS[::2], info={"year": 1}), key_order=True)
    assert (report["images"], report["annotations"], report["categories"]) == (len(images), len(annotations), 2)
    assert len(COCO(report["path"]).anns) == len(annotations)


def test_subset_conditions_combine(pets, tmp_path):
    lightcoco.subset(pets, tmp_path / "out.json", categories="dog", image_ids=[1, 19, 16, 13], sample=2)
    result = load(tmp_path / "out.json")
    assert len(result["images"]) == 2 and {each["id"] for each in result["images"]} < {19, 16, 13}
    assert {each["image_id"] for each in result["annotations"]} == {each["id"] for each in result["images"]}


def test_a_seed_gives_the_same_images_in_every_version(pets, tmp_path):
    def chosen(seed):
        report = lightcoco.subset(pets, tmp_path / "out.json", sample=3, seed=seed)
        return [each["id"] for each in load(report["path"])["images"]]

    assert chosen(0) == [20, 19, 2] != chosen(1)


def test_subset_of_results(tmp_path):
    results = [{"image_id": n % 4, "category_id": n % 3, "score": 0.5} for n in range(12)]
    lightcoco.subset(write(tmp_path / "a.json", results), tmp_path / "out.json", categories=["2"], image_ids=[1, 2])
    assert load(tmp_path / "out.json") == [results[2], results[5]]


def test_a_store_as_output(pets, tmp_path):
    for name in ("one.json", "two.lightcoco"):
        lightcoco.subset(pets, tmp_path / name, sample=5)
    assert sorted(os.listdir(tmp_path)) == ["one.json", "pets.json", "pets.lightcoco", "two.lightcoco"]
    lightcoco.export(tmp_path / "two.lightcoco", tmp_path / "back.json")
    assert load(tmp_path / "back.json") == load(tmp_path / "one.json")
    made_by = lightcoco.info(tmp_path / "two.lightcoco")["source"]["path"]
    assert made_by == f"`lightcoco subset` of {tmp_path / 'pets.lightcoco'}"


def test_split_deals_each_image_once(pets, tmp_path):
    reports = lightcoco.split(pets, {tmp_path / "a.json": 0.7, tmp_path / "b.json": 0.2, tmp_path / "c.json": 0.1})
    parts = [COCO(report["path"]) for report in reports]
    assert [len(part.imgs) for part in parts] == [report["images"] for report in reports] == [14, 4, 2]
    assert sorted(key for part in parts for key in part.imgs) == list(range(1, 21))
    assert all(each["image_id"] in part.imgs for part in parts for each in part.anns.values())


def test_a_seed_gives_the_same_split_in_every_version(pets, tmp_path):
    lightcoco.split(pets, {tmp_path / "a.json": 0.8, tmp_path / "b.json": 0.2}, seed=3)
    assert [each["id"] for each in load(tmp_path / "b.json")["images"]] == [11, 9, 4, 1]


@pytest.mark.parametrize("seed", range(3))
def test_split_keeps_groups_together(tmp_path, seed):
    videos = [0, 1, "1", "b", [1, 2], 2.5, 7, 8]
    images = [*(image(n, video_id=videos[n % 8]) for n in range(32)), *map(image, range(32, 40))]
    content = document(images, [annotation(n + 1, n) for n in range(40)])
    source = convert_in_pieces(write(tmp_path / "all.json", content))
    outputs = {tmp_path / "a.json": 0.7, tmp_path / "b.json": 0.299, tmp_path / "c.json": 0.001}
    parts = [load(report["path"]) for report in lightcoco.split(source, outputs, seed=seed, group_by="video_id")]
    groups = [{repr(each.get("video_id", -each["id"])) for each in part["images"]} for part in parts]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 16 and len(groups[2]) == 1
    assert abs(len(parts[0]["images"]) - 28) <= 2 and sum(len(part["annotations"]) for part in parts) == 40


def test_groups_that_cannot_be_split(pets, tmp_path):
    for key, message in [("camera", "2 parts need as many values"), ("video", "no image has the key 'video'")]:
        result = command("split", pets, "a.json=0.5", "b.json=0.5", "--group-by", key, cwd=tmp_path, status=1)
        assert message in result.stderr


IDS = st.sampled_from([0, 1, 1.0, 2, -3, "1", "a", 2**63 - 1, 2**70, None, [1]])


@settings(max_examples=25)
@given(st.lists(IDS, max_size=8), st.lists(st.tuples(IDS, st.sampled_from([{}, ODD])), max_size=12), st.integers(0, 9))
def test_split_then_merge_loses_nothing(tmp_path_factory, image_ids, owners, seed):
    folder = tmp_path_factory.mktemp("trip")
    annotations = [annotation(n, owner, category_id=n % 5, **extra) for n, (owner, extra) in enumerate(owners)]
    content = document([image(each, n=n) for n, each in enumerate(image_ids)], annotations, PETS, odd=ODD)
    parts = {folder / "a.json": 0.5, folder / "b.lightcoco": 0.5}
    lightcoco.split(convert_in_pieces(write(folder / "in.json", content), block=256), parts, seed=seed, ungrouped=True)
    lightcoco.merge(parts, folder / "out.json", same_folder=True)
    assert unordered(load(folder / "out.json")) == unordered(content)


@pytest.mark.parametrize("name", VALID_CORPUS)
def test_split_then_merge_on_real_files(real_file, tmp_path):
    source, parts = real_file, {tmp_path / "a.json": 0.6, tmp_path / "b.json": 0.4}
    lightcoco.split(source, parts, ungrouped=True)
    lightcoco.merge(parts, tmp_path / "out.json", same_folder=True, same_videos=True)
    assert unordered(load(tmp_path / "out.json")) == unordered(load(source))


def test_pycocotools_finds_every_annotation_after_a_split_and_a_merge(corpus_file, tmp_path):
    source, parts = corpus_file("fastercocoeval-val2014-100.json"), {tmp_path / "a.json": 0.6, tmp_path / "b.json": 0.4}
    lightcoco.split(source, parts)
    lightcoco.merge(parts, tmp_path / "out.json")
    first, second, merged, original = (len(COCO(path).anns) for path in (*parts, tmp_path / "out.json", source))
    assert first + second == merged == original


def test_merge_renumbers_only_what_collides(tmp_path):
    first = document([image(1), image(2)], [annotation(1, 1), annotation(2, 2, category_id=2)], PETS[:2])
    second = document(
        [image(2, neg_category_ids=[1, 2], **ODD), image(3)],
        [annotation(2, 2, text="é", **ODD), annotation(7, 3, category_id=2, segments_info=[{"category_id": 1}])],
        [{"id": 1, "name": "dog"}, {"id": 2, "name": "bird", "flies": True}, {"id": 5, "name": "ant"}],
    )
    result, mapping = merged(tmp_path, first, second)
    expected = document(
        [*first["images"], {**second["images"][0], "id": 4, "neg_category_ids": [2, 6]}, image(3)],
        [
            *first["annotations"],
            annotation(8, 4, category_id=2, text="é", **ODD),
            annotation(7, 3, category_id=6, segments_info=[{"category_id": 2}]),
        ],
        [*PETS[:2], {"id": 6, "name": "bird", "flies": True}, {"id": 5, "name": "ant"}],
    )
    assert_same(result, expected, key_order=True)
    changes = [[each[table] for table in ("categories", "images", "annotations")] for each in mapping]
    assert changes == [[[], [], []], [[[1, 2], [2, 6]], [[2, 4]], [[2, 8]]]]


@pytest.mark.parametrize("ids", [range(30), [f"id{n}" for n in range(30)], [2**63 - 1, 2**70, 5.0]])
def test_merging_copies_keeps_annotations_with_their_images(tmp_path, ids):
    content = document([image(each, was=each) for each in ids], [annotation(each, each, was=each) for each in ids])
    store = convert_in_pieces(write(tmp_path / "a.json", content))
    lightcoco.merge([store] * 3, tmp_path / "out.json")
    result = COCO(tmp_path / "out.json")
    assert len(result.imgs) == len(result.anns) == 3 * len(ids)
    assert all(result.imgs[each["image_id"]]["was"] == each["was"] for each in result.anns.values())
    assert sorted(result.imgs) == sorted(result.imgToAnns)
    for entry in load(tmp_path / "out.mapping.json")[1:]:
        assert len(entry["images"]) == len(entry["annotations"]) == len(ids)
        assert all(result.imgs[new]["was"] == old for old, new in entry["images"])


def test_merge_lets_nothing_adopt_strays(tmp_path):
    result, _ = merged(tmp_path, document([image(1)], [annotation(1, 2)]), document([image(2)], [annotation(2, 1)]))
    assert not {each["id"] for each in result["images"]} & {each["image_id"] for each in result["annotations"]}
    with pytest.raises(LightCocoError, match=r"annotations\[0\].category_id = 2 .* would become a class"):
        merged(tmp_path, document([image(1)], [annotation(1, 1, category_id=2)]), document([], [], PETS))


def test_merge_keeps_other_members(tmp_path):
    result, mapping = merged(
        tmp_path, document([], [], info={"a": 1}, videos=[1, 2]), document([], [], info={"a": 2}, videos=[2, 3], x=4)
    )
    assert result == document([], [], info={"a": 1}, videos=[1, 2, 3], x=4)
    assert mapping[1]["displaced"] == {"info": {"a": 2}}


def test_merged_results_keep_their_image_ids(tmp_path):
    results = [{"image_id": 1, "category_id": 1, "score": 0.5}]
    assert merged(tmp_path, results, results)[0] == results * 2
    with pytest.raises(LightCocoError, match="one kind"):
        merged(tmp_path, results, document([], []))


@pytest.mark.parametrize("given_as", ["pets.json", "pets.lightcoco"])
@pytest.mark.parametrize("output", ["pets.json", "pets.lightcoco", "pets.lightcoco/manifest.json", "link.json"])
def test_inputs_are_never_overwritten(pets, tmp_path, given_as, output):
    lightcoco.convert(pets)
    (tmp_path / "link.json").symlink_to(pets)
    source, target = tmp_path / given_as, tmp_path / output
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for attempt in (
        lambda: lightcoco.subset(source, target, sample=1),
        lambda: lightcoco.split(source, {tmp_path / "other.json": 0.5, target: 0.5}),
        lambda: lightcoco.merge([source], target),
    ):
        with pytest.raises(LightCocoError, match="Choose another output"):
            attempt()
    assert all(path.read_bytes() == data for path, data in before.items())
    assert not (tmp_path / "other.json").exists()


def test_refusals(pets, tmp_path):
    out = tmp_path / "out.json"
    for message, attempt in {
        "say what to keep": lambda: lightcoco.subset(pets, out),
        "no category has the name or id 'cow'": lambda: lightcoco.subset(pets, out, categories=["cow"]),
        "no image has the id 99": lambda: lightcoco.subset(pets, out, image_ids=[99]),
        "a seed is from 0": lambda: lightcoco.subset(pets, out, sample=1, seed=-1),
        "End the name in": lambda: lightcoco.subset(pets, tmp_path / "out.txt", sample=1),
        "does not exist": lambda: lightcoco.subset(pets, tmp_path / "no" / "out.json", sample=1),
        "add up to 1": lambda: lightcoco.split(pets, {out: 0.5}),
        "its own name": lambda: lightcoco.split(pets, {out: 0.5, tmp_path / "out.lightcoco": 0.5}),
        "as a list": lambda: lightcoco.merge(pets, out),
    }.items():
        with pytest.raises(LightCocoError, match=message):
            attempt()
    assert not out.exists()


def test_command_line(pets, tmp_path):
    (tmp_path / "ids.txt").write_text("3\n\n4\n")
    result = command("subset", pets, "--id", "5", "--ids-from", "ids.txt", "-o", "few.json", cwd=tmp_path)
    assert result.stdout == "Wrote few.json: 3 images, 6 annotations, 3 categories\n"
    result = command("split", pets, "a.json=0.75", "b.lightcoco=0.25", "--json", cwd=tmp_path)
    assert [part["images"] for part in json.loads(result.stdout)] == [15, 5]
    result = command("merge", "a.json", "b.lightcoco", "few.json", "--same-folder", "-o", "all.json", cwd=tmp_path)
    assert "new ids for 3 images, 6 annotations, 0 categories: see all.mapping.json" in result.stdout
