import json

import numpy as np
import pytest
from helpers import ROOT, annotation, document, image, write
from PIL import Image
from pycocotools import mask
from quick import command

import lightcoco
from lightcoco._tools.values import decoded
from tools.draw_example import draw_example

SCALE, CORNER = 15, np.array([6, 28])  # of a lone 64 by 48 image on its sheet
BLUE = (0, 0, 200)


def pixels(path):
    with Image.open(path) as picture:
        return np.array(picture.convert("RGB"))


def drawn(tmp_path, **fields):
    """A function that tells whether a point of the image has been drawn on."""
    Image.new("RGB", (64, 48), BLUE).save(tmp_path / "1.png")
    category = {"id": 1, "name": "thing", "skeleton": [[1, 2], [2, 3]]}
    content = document([image(1, file_name="1.png")], [{"image_id": 1, "category_id": 1, **fields}], [category])
    lightcoco.show(write(tmp_path / "a.json", content), tmp_path / "sheet.png", images=tmp_path)
    sheet = pixels(tmp_path / "sheet.png")
    return lambda x, y: tuple(sheet[tuple((CORNER + SCALE * np.array([x, y])).astype(int)[::-1])]) != BLUE


def test_box(tmp_path):
    is_drawn = drawn(tmp_path, bbox=[10, 20, 30, 12])
    assert is_drawn(10, 26) and is_drawn(39.95, 26) and is_drawn(25, 31.95)
    assert not is_drawn(25, 26) and not is_drawn(45, 26)


@pytest.mark.parametrize(
    "fields", [{"bbox": [15, 20, 30, 8], "attributes": {"rotation": 60}}, {"bbox": [30, 24, 30, 8, -60]}]
)
def test_rotated_box(tmp_path, fields):
    is_drawn = drawn(tmp_path, **fields)
    assert is_drawn(37.5, 37) and is_drawn(33.46, 22)  # the middles of a short side and of a long one
    assert not is_drawn(22.5, 37) and not is_drawn(45, 24) and not is_drawn(30, 24)


@pytest.mark.parametrize("form", ["polygon", "string", "list"])
def test_mask(tmp_path, form):
    polygons = [[20, 0, 40, 0, 40, 48, 20, 48]]
    counts = mask.frPyObjects(polygons, 48, 64)[0]["counts"].decode() if form == "string" else [960, 960, 1152]
    is_drawn = drawn(tmp_path, segmentation=polygons if form == "polygon" else {"size": [48, 64], "counts": counts})
    assert is_drawn(20.5, 24) and is_drawn(39.5, 40)
    assert not is_drawn(19.5, 24) and not is_drawn(40.5, 40)


def test_keypoints(tmp_path):
    is_drawn = drawn(tmp_path, keypoints=[10, 10, 2, 30, 30, 1, 50, 30, 0])
    assert is_drawn(10, 10) and is_drawn(20, 20) and is_drawn(30, 30)
    assert not is_drawn(40, 30) and not is_drawn(50, 30)


def test_curve(tmp_path):
    is_drawn = drawn(tmp_path, bezier_pts=[5, 30, 20, 6, 40, 6, 55, 30, 55, 40, 40, 16, 20, 16, 5, 40])
    assert is_drawn(30, 12.5) and is_drawn(30, 21.5)
    assert not is_drawn(30, 11) and not is_drawn(30, 23)


@pytest.mark.parametrize(
    ("rec", "voc_size", "text"),
    [
        ([40, 73, 1, 95, 96, 96], 96, "Hi!\ufffd"),
        ([7, 8, 27, 36, 37, 37], 37, "hi1\ufffd"),
        ([400, 7, 0, 0], None, "400 7"),
        ("result", None, "result"),
    ],
)
def test_words_are_decoded(rec, voc_size, text):
    assert decoded(rec, voc_size) == text


def test_malformed_values_are_left_out(tmp_path):
    odd = [None, "x\ud800\n", 7, {}, [], [[]], [1, "2"], {"counts": "\x7f", "size": [48, 64]}, {"counts": [1]}]
    odd += [[value] * n for value in (float("nan"), 1e300, -5, 10**400) for n in (4, 6, 16)]
    odd += [[10**400, -(10**400), 1, 1], [[10**400, -(10**400)] * 3], {"counts": [0], "size": [10**400, -(10**400)]}]
    keys = ("bbox", "segmentation", "keypoints", "bezier_pts", "rec", "category_id", "score")
    annotations = [annotation(1, number % 3, **{key: value}) for number, value in enumerate(odd) for key in keys]
    images = [image(0, file_name="\0"), image(1, width=None), image(2, width=10**400, height=-(10**400))]
    categories = [{"id": 1, "name": None, "skeleton": [[0, 99], "ab", [[1], [2]]]}]
    source = write(tmp_path / "a.json", document(images, annotations, categories))
    report = lightcoco.show(source, tmp_path / "a.png", images=tmp_path)
    assert report["image_ids"] == [0, 1, 2] and len(report["unreadable"]) == 3

    def drawn(*annotations):
        lightcoco.show(write(tmp_path / "b.json", document([image(1)], annotations)), tmp_path / "b.png")
        return pixels(tmp_path / "b.png")

    malformed = {"segmentation": [[float("nan")] * 6], "keypoints": [1, "2"], "bezier_pts": [1] * 4}
    assert (drawn(annotation(1, 1, **malformed)) == drawn(annotation(1, 1))).all()
    assert (drawn(annotation(1, 1)) != drawn()).any()


def test_sample_follows_the_seed(tmp_path):
    source = write(tmp_path / "a.json", document(map(image, range(40)), []))
    first, again, other = (lightcoco.show(source, tmp_path / "a.jpg", sample=3, seed=n)["image_ids"] for n in (1, 1, 2))
    assert len(first) == 3 and first == again != other


def test_refusals(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "1.jpg")
    source = write(tmp_path / "a.json", document(map(image, range(101)), []))
    for message, output, options in [
        ("no image has the id 777", "a.png", {"image_ids": [777]}),
        ("at most 100", "a.png", {"sample": 101}),
        ("one of the dataset's images", "1.jpg", {"image_ids": [1], "images": tmp_path}),
        ("would change the input", "a.lightcoco/a.png", {}),
    ]:
        with pytest.raises(lightcoco.LightCocoError, match=message):
            lightcoco.show(source, tmp_path / output, **options)


def test_command_line(tmp_path):
    source = write(tmp_path / "a.json", document([image(7), image("007"), image(8)], []))
    result = command("show", source, "--id", "007", "--id", "7", "-o", tmp_path / "a.png", "--json")
    assert json.loads(result.stdout)["image_ids"] == ["007", 7]


@pytest.mark.parametrize(
    "name",
    [
        "cocoapi-results-segm-rle.json",
        "mmpose-coco-wholebody.json",
        "panopticapi-panoptic.json",
        "text-totaltext-test.json",
        "via-export-flat-polygons.json",
    ],
)
def test_real_files(corpus_file, tmp_path, name):
    assert len(lightcoco.show(corpus_file(name), tmp_path / "a.jpg", sample=2)["image_ids"]) == 2


def test_the_readme_picture_is_current(tmp_path):
    draw_example(tmp_path / "show.png")
    fresh, kept = pixels(tmp_path / "show.png").astype(int), pixels(ROOT / "docs" / "images" / "show.png")
    assert np.abs(fresh - kept).mean() < 1  # text is rasterised a little differently in each version


def test_only_the_chosen_category_is_drawn(tmp_path):
    classes = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    dog, cats = annotation(9, 2, category_id=2, bbox=[30, 20, 9, 9]), [annotation(n, n) for n in (1, 2, 3)]
    for name, annotations in (("all", [*cats, dog]), ("dog", [dog])):
        source = write(tmp_path / f"{name}.json", document(map(image, (1, 2, 3)), annotations, classes))
        assert lightcoco.show(source, tmp_path / f"{name}.png", categories=["dog"])["image_ids"] == [2]
    assert (tmp_path / "all.png").read_bytes() == (tmp_path / "dog.png").read_bytes()
