"""`subset`'s options that remove, rename and join categories, and that drop invalid records."""

import json

import pytest
from helpers import annotation, assert_same, convert_in_pieces, document, image, load, write
from quick import command

import lightcoco
from lightcoco import LightCocoError

CAT, DOG, FISH = PETS = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}, {"id": "f", "name": "fish"}]


def subset(tmp_path, content, **options):
    report = lightcoco.subset(convert_in_pieces(write(tmp_path / "in.json", content)), tmp_path / "out.json", **options)
    result = load(report["path"])
    for table in ("images", "annotations", "categories") if isinstance(result, dict) else ():
        assert report[table] == len(result[table])
    return result


def pets(labels=(1, 2, "f", 9), categories=PETS):
    """Each image has one annotation. A label of None leaves those annotations out."""
    annotations = [annotation(n + 1, 20 - n, category_id=labels[n % 4]) for n in range(20) if labels[n % 4]]
    return document(map(image, range(1, 21)), annotations, categories, info={"year": 1})


@pytest.mark.parametrize(
    ("options", "labels", "categories"),
    [
        ({"exclude_categories": ["cat", "f"]}, (None, 2, None, 9), [DOG]),
        ({"rename": {"cat": "lion"}}, (1, 2, "f", 9), [{"id": 1, "name": "lion"}, DOG, FISH]),
        ({"rename": {"cat": "dog", "f": "dog"}}, (2, 2, 2, 9), [DOG]),
        ({"rename": {"1": "pet", "dog": "pet"}}, (1, 1, "f", 9), [{"id": 1, "name": "pet"}, FISH]),
        (
            {"rename": {"cat": "dog", "dog": "cat"}},
            (1, 2, "f", 9),
            [{**CAT, "name": "dog"}, {**DOG, "name": "cat"}, FISH],
        ),
        ({"rename": {"cat": "dog"}, "exclude_categories": "dog"}, (1, None, "f", 9), [{**CAT, "name": "dog"}, FISH]),
    ],
)
def test_excluding_and_renaming_drop_no_image(tmp_path, options, labels, categories):
    assert_same(subset(tmp_path, pets(), **options), pets(labels, categories), key_order=True)


def test_references_follow(tmp_path):
    images = [
        image(1, neg_category_ids=[1, "f"], not_exhaustive_category_ids=[1, 2]),
        image(2, neg_category_ids=[1, 2]),
    ]
    tracks = [{"id": 1, "category_id": 1}, {"id": 2, "category_id": "f"}]
    result = subset(
        tmp_path, document(images, [], PETS, tracks=tracks), rename={"cat": "dog"}, exclude_categories="fish"
    )
    # The first image is known to have no cat, but it may have a dog.
    images = [image(1, neg_category_ids=[], not_exhaustive_category_ids=[2]), image(2, neg_category_ids=[2])]
    assert result == document(images, [], [DOG], tracks=[{"id": 1, "category_id": 2}])


def test_results_lose_a_category_by_id(tmp_path):
    results = [{"image_id": 1, "category_id": label, "score": 0.5} for label in (1, 2, "a")]
    assert subset(tmp_path, results, exclude_categories=["2", "a"]) == results[:1]
    for option in ("exclude_categories", "categories"):
        with pytest.raises(LightCocoError, match="'cat' names none"):
            subset(tmp_path, results, **{option: "cat"})


def test_a_join_keeps_what_only_one_class_has(tmp_path):
    classes = [CAT, {**DOG, "keypoints": ["nose"]}]
    assert subset(tmp_path, pets(categories=classes), rename={"dog": "cat"})["categories"] == [
        {**CAT, "keypoints": ["nose"]}
    ]


def test_a_repeated_entry_is_renamed_too(tmp_path):
    result = subset(tmp_path, pets(categories=[CAT, DOG, CAT]), rename={"cat": "lion"})
    assert [each["name"] for each in result["categories"]] == ["lion", "dog", "lion"]


def test_refusals(tmp_path):
    classes = [{**CAT, "keypoints": ["l", "r"]}, {**DOG, "keypoints": ["r", "l"]}, FISH, {"id": 9, "name": "fish"}]
    source = write(tmp_path / "in.json", pets(categories=classes))
    for message, options in {
        r"keypoints\[0\] is 'r' in the first and 'l' in the second": {"rename": {"cat": "dog"}},
        "are all 'fish'. Give an id": {"rename": {"fish": "eel"}},
        "several categories are 'fish'": {"rename": {"cat": "fish"}},
        "not among the categories that are kept": {"rename": {"cat": "dog"}, "categories": "dog"},
        "one name": {"rename": {"cat": "a", 1: "b"}},
        "no category has the name or id 'cow'": {"exclude_categories": ["cow"]},
        "Add --drop-invalid": {"sample": 1, "ignore": ["box-empty"]},
        "no kind of finding": {"drop_invalid": True, "ignore": ["typo"]},
    }.items():
        with pytest.raises(LightCocoError, match=message):
            lightcoco.subset(source, tmp_path / "out.json", **options)
    assert not (tmp_path / "out.json").exists()


def test_panoptic_files_follow_their_segments(tmp_path):
    def panoptic(categories, **labels):
        annotations = [
            {"image_id": key, "segments_info": [{"category_id": each, "bbox": [0, 0, 9, 9]} for each in values]}
            for key, values in labels.items()
        ]
        return document(map(image, labels), annotations, categories)

    content = panoptic(PETS, a=[1, 2, 1, 9], b=[2], c=[])
    assert subset(tmp_path, content, categories="cat") == panoptic([CAT], a=[1, 1])
    assert subset(tmp_path, content, exclude_categories="dog") == panoptic([CAT, FISH], a=[1, 1, 9], b=[], c=[])
    assert subset(tmp_path, content, rename={"dog": "cat"}) == panoptic([CAT, FISH], a=[1, 1, 1, 9], b=[1], c=[])
    report = lightcoco.info(tmp_path / "in.json")
    assert [(each["annotations"], each["images"]) for each in report["categories"]] == [(2, 1), (2, 2), (0, 0)]
    assert report["annotations_per_image"]["histogram"] == [[0, 1], [1, 1], [4, 1]]
    assert report["box_sizes"]["small"] == 5
    assert lightcoco.show(tmp_path / "in.json", tmp_path / "a.png", categories="cat")["image_ids"] == ["a"]

    content["annotations"][1]["segments_info"][0]["bbox"][2] = -1
    assert subset(tmp_path, content, drop_invalid=True) == panoptic(PETS, a=[1, 2, 1], b=[], c=[])
    found = {each["kind"]: each["count"] for each in lightcoco.validate(tmp_path / "in.json")["findings"]}
    assert found["bad-segment"] == 2


def test_different_pictures_with_one_id_all_go(tmp_path):
    images = [image(1, file_name="other.jpg"), image(1), image(1), image(2)]
    content = document(images, [annotation(1, 1), annotation(2, 2)])
    report = lightcoco.subset(write(tmp_path / "in.json", content), tmp_path / "out.json", drop_invalid=True)
    assert load(report["path"]) == document([image(2)], [annotation(2, 2)])
    assert report["dropped"] == {"repeated-image-id": 3, "annotation-of-invalid-image": 1}


def test_drop_invalid(tmp_path):
    sound = [annotation(1, 1), annotation(2, 3, bbox=[1, 1, 0, 1]), annotation(3, 3)]  # a warning is no error
    annotations = [
        dict(reversed(sound[0].items())),
        sound[0],
        annotation(4, 2),
        annotation(5, 1, bbox=[1, 1, -1, 1]),
        *sound[1:],
        annotation(3, 99),
        annotation(6, 1, category_id=9),
    ]
    images = [image(3, old=True), image(2, width=0), image(3), image(1, width="64")]
    source = write(tmp_path / "in.json", document(images, annotations, [{**CAT, "old": True}, CAT, "dog"]))
    report = lightcoco.subset(convert_in_pieces(source), tmp_path / "out.json", drop_invalid=True)
    assert load(report["path"]) == document(images[2:], sound, [CAT])
    kinds = "orphan-annotation repeated-image-id repeated-annotation-id unknown-category repeated-category-id"
    kinds += " bad-category bad-image-size box-negative annotation-of-invalid-image"
    assert report["dropped"] == dict.fromkeys(kinds.split(), 1)
    assert lightcoco.subset(source, tmp_path / "out.json", drop_invalid=True, sample=3)["images"] == 2
    assert lightcoco.subset(source, tmp_path / "out.json", drop_invalid=True, ignore="bad-image-size")["images"] == 3


def test_a_sound_category_outlasts_its_broken_repeat(tmp_path):
    content = document([image(1)], [annotation(1, 1)], [CAT, {"id": CAT["id"]}])
    assert subset(tmp_path, content, drop_invalid=True) == {**content, "categories": [CAT]}


@pytest.mark.parametrize("option", ["renumber", "drop_invalid"])
def test_distinct_annotations_that_share_an_id_get_new_ids(tmp_path, option):
    def restarted(ids):
        annotations = [annotation(id, 20 - n // 2, area=n) for n, id in enumerate(ids)]
        return document(map(image, range(1, 21)), annotations)

    source = convert_in_pieces(write(tmp_path / "in.json", restarted([1, 2] * 19 + [7, 7])))
    report = lightcoco.subset(source, tmp_path / "out.json", **{option: True})
    assert_same(load(report["path"]), restarted([*range(8, 44), 1, 2, 44, 7]), key_order=True)
    assert report["renumbered"] == {"annotations": 37} and not report.get("dropped")


def test_renumbering(tmp_path):
    content = document([image(1), image(2)], [annotation("a", 1), annotation("a", 1), annotation("a", 2)])
    ids = [each["id"] for each in subset(tmp_path, content, renumber=True)["annotations"]]
    assert len(set(ids)) == 3 and ids[2] == "a" and set(map(type, ids)) == {str}
    assert subset(tmp_path, content, drop_invalid=True, image_ids=1)["annotations"] == [annotation("a", 1)]
    assert subset(tmp_path, content, drop_invalid=True, ignore="repeated-annotation-id") == content
    assert "subset --renumber" in command("validate", "in.json", cwd=tmp_path, status=1).stdout
    assert (
        "new ids for 2 annotations" in command("subset", "in.json", "--renumber", "-o", "b.json", cwd=tmp_path).stdout
    )


CAPTIONS = [{"id": 8, "image_id": 1, "category_id": 0, "caption": "a"}, {"id": 9, "image_id": 1, "caption": "b"}]


@pytest.mark.parametrize(
    "content",
    [
        document([image(1)], CAPTIONS, []),
        {"images": [image(1)], "annotations": CAPTIONS},
        document([image(1)], [annotation(1, 1), *CAPTIONS]),
        document([image(1)], [annotation(1, 1, bbox=[9, 9, 4, 2, -30]), annotation(2, 1, attributes={"rotation": 5})]),
    ],
)
def test_captions_and_rotated_boxes_are_valid(tmp_path, content):
    report = lightcoco.subset(write(tmp_path / "in.json", content), tmp_path / "out.json", drop_invalid=True)
    assert load(report["path"]) == content and lightcoco.validate(tmp_path / "in.json")["errors"] == 0


def test_records_are_not_dropped_for_the_faults_of_others(tmp_path, caplog):
    content = document([image(1), image(2), image("a")], [annotation(1, "a", category_id="f")], PETS)
    assert subset(tmp_path, content, drop_invalid=True) == content and "stays in the output" in caplog.text
    with pytest.raises(LightCocoError, match="cannot mend"):
        subset(tmp_path, document([image(1)], [annotation(1, 1)], []), drop_invalid=True)


def test_command_line(tmp_path):
    write(tmp_path / "in.json", pets((1, 2, 3, 9), [CAT, DOG, {"id": 3, "name": "fish"}]))
    options = ["--exclude-category", "fish", "--rename", "cat=dog", "--drop-invalid", "-o", "out.json"]
    result = command("subset", "in.json", *options, cwd=tmp_path)
    assert result.stdout == "Wrote out.json: 20 images, 10 annotations, 1 categories\n  dropped: unknown-category (5)\n"
    parts = command("split", "out.json", "--", "-=0.5", "half.json=0.5", cwd=tmp_path)
    assert len(json.loads(parts.stdout)["images"]) == 10 and "Wrote half.json" in parts.stderr
    assert "renamed twice" in command("subset", "in.json", *options, "--rename", "cat=x", cwd=tmp_path, status=1).stderr
    record = json.loads(command("info", "out.json", "--id", "20", cwd=tmp_path).stdout)
    assert record == {**image(20), "annotations": [annotation(1, 20, category_id=2)]}
