"""mmdet's and mmpose's datasets give the same with and without `lightcoco run`."""

import json
import re
import sys

import pytest
from helpers import ROOT, annotation, assert_same, document, image, python, write

pytest.importorskip("mmdet")
pytest.importorskip("mmpose")
pytest.importorskip("lvis")

SHARED = ["CocoDataset", "Objects365V2Dataset", "LVISV1Dataset", "ODVGDataset"]  # each over 1 MiB, so each gets a line


def test_every_dataset_is_shared_and_the_same(tmp_path):
    fields = {"neg_category_ids": [], "not_exhaustive_category_ids": [], "coco_url": "http://example.org/train/a.jpg"}
    images = [image(n, file_name=f"images/v1/patch{n % 3}/{n}.jpg", **fields) for n in range(1200, 0, -1)]
    pose = {"keypoints": [3, 4, 2] * 17, "num_keypoints": 17, "segmentation": [[1.5, 1, 9, 1, 9, 9] * 80]}
    annotations = [annotation(n, 1 + n % 1100, category_id=1 + n % 7 % 3, **pose) for n in range(1, 1400)]
    content = document(images, annotations, [{"id": n, "name": f"c{n}"} for n in (2, 1, 3)])
    small = write(tmp_path / "small.json", content)
    (tmp_path / "a.json").write_text(small.read_text().ljust(32_000_000))  # so that it is served
    write(tmp_path / "left.json", document(images[-9:], annotations[:8], content["categories"]))
    write(tmp_path / "labels.json", {"0": "thing"})
    found = {"instances": [{"bbox": [1, 2, 30, 40], "label": 0, "category": "thing"}]}
    lines = [{"filename": f"{n}.jpg", "height": 48, "width": 64, "detection": found} for n in range(9000)]
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    def ran(*command):
        result = python(*command, ROOT / "tests/scripts/mmengine_datasets.py", tmp_path, cwd=tmp_path)
        return [(tmp_path / f"rank{rank}").read_text().splitlines() for rank in range(2)], result

    expected, plain = ran()
    assert expected[0][1].startswith("CocoDataset 1100 ") and expected[0][-1] != expected[1][-1]
    assert re.search(r"'bbox_mAP', 0\.0*[1-9]", expected[0][0])
    actual, result = ran("-m", "lightcoco", "run", "--leave", "left.json")
    assert_same(actual, expected)
    for line in ("has an array: {}", "owns its bytes: {}"):  # the served one parses on demand, and the shared is mapped
        assert plain.stdout.count(line.format(True)) == result.stdout.count(line.format(False)) == 2
    assert all(re.search(f"{name}: .* file, shared by 2 processes", result.stderr) for name in SHARED)
    assert "serving COCO('a.json')" in result.stderr and "COCO('small.json')" not in result.stderr
    # Each says so as it opens its file: the metric and the two datasets that are built once; and in each rank the two
    # that are served, mmpose's and the one that is left.
    assert result.stdout.count("loading annotations into memory") == 3 + 2 * 4
    assert sorted(line for line in result.stderr.splitlines() if "lightcoco: left" in line) == [
        "lightcoco: left COCO('left.json') alone: --leave covers it",
        "lightcoco: left CocoDataset alone: it reads 'left.json', which --leave names",
    ]


def test_a_script_may_import_torch_through_mmengine():
    code = "from mmengine.dataset import BaseDataset as B; print(B._serialize_data.__code__.co_filename)"
    assert "lightcoco" in python("-m", "lightcoco", "run", sys.executable, "-c", code).stdout
