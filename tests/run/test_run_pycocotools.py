"""Under `lightcoco run --pycocotools`, a COCO object behaves as it does without."""

from helpers import ROOT, SHARED, annotation, convert_in_pieces, document, image, many, python, write

REAL = ["fastercocoeval-val2014-100.json", "fastercocoeval-mixed-id-types.json", "mmpose-ochuman.json"]
REAL += ["taco-unofficial-infinity.json", "cocomini-captions.json", "mmtracking-cocovid.json"]


def test_every_idiom_prints_the_same(tmp_path):
    content = {**many(300), "categories": [{"id": 2, "name": "b"}, {"id": 1, "name": "a"}], "info": {}}
    for each in content["annotations"]:
        each.update(category_id=1 + each["id"] % 7 % 2, bbox=[each["id"] % 40, 3, 10, 12])
    odd = {
        "main": content,
        "no annotations": {"images": [image(2), image(1)]},
        "empty": document([], []),
        "strings": document([image("b"), image("a"), image(1.5)], [annotation("x", "a"), annotation(2**70, "c")]),
        "repeated": document([image(1), image(1, width=2)], [annotation(1, 1), annotation(1, 1, tag=2)]),
        "no ids": document([image(1)], [{"image_id": 1}]),
    }
    files = [write(tmp_path / f"{name}.json", each) for name, each in odd.items()]
    convert_in_pieces(files[0])
    for real in filter(lambda path: path.exists(), (SHARED / "corpus" / name for name in REAL)):
        files.append(tmp_path / real.name)
        files[-1].write_bytes(real.read_bytes())
    script = [ROOT / "tests/scripts/coco_idioms.py", files[0], *files]
    expected = python(*script)
    actual = python("-m", "lightcoco", "run", "--pycocotools", "--share", "__main__:Slimmed", *script)
    assert actual.stdout.splitlines() == expected.stdout.splitlines() and "in a worker" in expected.stdout
    assert "served: False False" in expected.stderr and "served: True True" in actual.stderr
    assert "lightcoco: left" not in actual.stderr


def test_without_the_option_a_small_file_is_loaded(tmp_path):
    path = write(tmp_path / "a.json", many(3))
    (tmp_path / "a.py").write_text(f"from pycocotools.coco import COCO; assert type(COCO({str(path)!r}).anns) is dict")
    assert "serving" not in python("-m", "lightcoco", "run", tmp_path / "a.py").stderr
