import json
import statistics
from collections import Counter

import numpy as np
import pytest
from helpers import annotation, convert_in_pieces, document, image, load, python, write
from PIL import Image
from quick import command

import lightcoco
from tools.generate import generate

HOSTILE = "$\\notacommand$ \x1b[2J \ud800 猫"


def test_histograms_agree_with_the_json(tmp_path):
    source = generate("coco", tmp_path / "a.json", images=60, shuffle=True)
    content, report = load(source), lightcoco.info(convert_in_pieces(source, chunk=1 << 15, block=1 << 15))
    for category in report["categories"]:
        owners = [each["image_id"] for each in content["annotations"] if each["category_id"] == category["id"]]
        assert (category["annotations"], category["images"]) == (len(owners), len(set(owners)))
    owners = Counter(each["image_id"] for each in content["annotations"])
    counts = [owners[each["id"]] for each in content["images"]]
    assert report["annotations_per_image"] == {
        "min": min(counts),
        "median": statistics.median(counts),
        "mean": pytest.approx(statistics.mean(counts)),
        "max": max(counts),
        "histogram": sorted(map(list, Counter(counts).items())),
    }
    areas = [each["bbox"][2] * each["bbox"][3] for each in content["annotations"]]
    sizes = report["box_sizes"]
    assert (sizes["small"], sizes["large"]) == (sum(a < 32**2 for a in areas), sum(a >= 96**2 for a in areas))
    assert sizes["histogram"] == [[s, sum(s**2 <= a < 4 * s**2 for a in areas)] for s in (8, 16, 32, 64, 128)]


def test_odd_records_are_not_counted_as_sound_ones(tmp_path):
    annotations = [
        annotation(1, 1),
        annotation(2, 1, category_id=9, bbox=[0, 0, float("inf"), 1]),
        annotation(3, "orphan", bbox="none"),
    ]
    report = lightcoco.info(write(tmp_path / "a.json", document([image(1), image(1), image(2)], annotations)))
    assert report["categories"][0]["annotations"] == 2
    assert report["annotations_per_image"]["histogram"] == [[0, 1], [2, 1]]
    assert report["box_sizes"] == {"small": 1, "medium": 0, "large": 0, "histogram": [[8, 1]]}


def test_one_record(tmp_path):
    content = document([image(1), image("1")], [annotation(1, 1), annotation(2, 5)])
    source = write(tmp_path / "a.json", content)
    assert lightcoco.info(source, image_id=1) == {**image(1), "annotations": [annotation(1, 1)]}
    assert lightcoco.info(source, image_id="1") == {**image("1"), "annotations": []}
    assert lightcoco.info(source, image_id="5") == {"id": 5, "annotations": [annotation(2, 5)]}
    with pytest.raises(lightcoco.LightCocoError, match="no image has the id 2"):
        lightcoco.info(source, image_id=2)


def test_plot(tmp_path):
    def bars(content):
        """How many pixels have matplotlib's first colour, in the left and the right half."""
        lightcoco.info(write(tmp_path / "a.json", content), plot=tmp_path / "a.png")
        with Image.open(tmp_path / "a.png") as picture:
            is_bar = (np.asarray(picture.convert("RGB")) == (31, 119, 180)).all(axis=2)
        return [int(half.sum()) for half in np.array_split(is_bar, 2, axis=1)]

    assert bars([]) == [0, 0]
    assert min(bars(document([image(1)], [annotation(1, 1)], [{"id": 1, "name": HOSTILE}]))) > 5000


def test_plot_needs_a_picture_name(tmp_path):
    source = write(tmp_path / "a.json", [])
    with pytest.raises(lightcoco.LightCocoError, match=r"End the name in \.png"):
        lightcoco.info(source, plot=source)
    assert load(source) == []


def test_command_line(tmp_path):
    source = write(tmp_path / "a.json", document([image(1)], [annotation(1, 1)], [{"id": 1, "name": HOSTILE}]))
    text = command("info", source).stdout
    assert "1 small" in text and "notacommand" in text and "\x1b" not in text
    assert json.loads(command("info", source, "--json").stdout) == lightcoco.info(source)


def test_a_missing_extra_gives_the_install_line(tmp_path):
    script = "import sys; sys.modules['matplotlib'] = None; from lightcoco._cli import main; sys.exit(main())"
    result = python("-c", script, "info", write(tmp_path / "a.json", []), "--plot", tmp_path / "a.png", status=1)
    assert 'pip install ".[plot]"' in result.stderr


def test_help_has_an_example_and_imports_nothing_heavy():
    names = ["info", "validate", "show", "subset", "split", "merge", "watch"]
    script = (
        "import contextlib, sys; from lightcoco._cli import main\n"
        "for name in sys.argv[1:]:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    result = python("-c", script, *names)
    assert [name for name in names if f"example:\n  lightcoco {name} " in result.stdout] == names
    assert {"argparse", "numpy", "pyarrow", "torch", "matplotlib", "PIL"} & set(result.stderr.split()) == {"argparse"}


def test_options_that_exclude_each_other(tmp_path):
    write(tmp_path / "a.json", document([image(1)], []))
    for line in ("info a.json --plot a.png --id 1", "show a.json -o a.png --id 1 --sample 2"):
        assert "not both" in command(*line.split(), cwd=tmp_path, status=1).stderr
