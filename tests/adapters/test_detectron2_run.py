"""detectron2 scripts give the same with and without `lightcoco run`."""

import re
import shutil

import pytest
from helpers import ROOT, annotation, assert_same, document, free_port, image, load, python, write

pytest.importorskip("detectron2")
from scenes import write_scenes

SCRIPTS = ROOT / "tests" / "scripts"


def test_training_on_two_ranks_gives_the_same_losses_and_scores(tmp_path):
    path = write_scenes(tmp_path)
    path.write_text(path.read_text().ljust(32_000_000))  # so that the evaluator is served too
    python(SCRIPTS / "train_tiny.py", tmp_path, "plain")
    expected = [load(tmp_path / f"rank{rank}.json") for rank in range(2)]
    assert expected[0]["kinds"] == ["list", "dict"] and expected[0]["scores"]["bbox"]["AP50"] > 0
    result = python("-m", "lightcoco", "run", SCRIPTS / "train_tiny.py", tmp_path, "served")
    for rank, report in enumerate(expected):
        assert_same(load(tmp_path / f"rank{rank}.json"), {**report, "kinds": ["StoreList", "lazy"]})
    assert result.stderr.count("serving 'scenes' from") == 1 and "nothing was served" not in result.stderr
    assert not list(tmp_path.glob("*.lightcoco"))
    python(SCRIPTS / "train_tiny.py", tmp_path, "line")
    for rank, report in enumerate(expected):
        assert_same(load(tmp_path / f"rank{rank}.json"), {**report, "kinds": ["StoreList", "lazy"]})


def scene(count, step=1):
    """Some images have no annotation, only a crowd, or no visible keypoint."""
    annotations = [
        annotation(2 * n + k, n, category_id=1 + (n % 7 > 3) + k * (n % 7 == 6), iscrowd=int(n % 13 == 0))
        for n in range(1, count + 1, step)
        for k in range(n % 11 and 2)
    ]
    for each in annotations:
        each.update(bbox=[each["id"] % 2 * 30, 3, 10, 12], keypoints=[4, 5, each["image_id"] % 5])
    return document(
        map(image, range(count, 0, -1)), annotations, [{"id": n, "name": f"c{n}"} for n in (2, 1, 3)], info={}
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    pytest.importorskip("lvis")
    folder = tmp_path_factory.mktemp("idioms")
    (folder / "images").mkdir()
    for name in [f"{n}.{suffix}" for n in range(1, 3001) if n % 500 for suffix in ("jpg", "png")]:
        (folder / "images" / name).touch()
    for name, content in {"a": scene(3000), "b": scene(900, 3), "small": scene(40), "keep": [5, 2, 9]}.items():
        write(folder / f"{name}.json", content)
    shutil.copy(folder / "b.json", folder / "left.json")
    shutil.copy(folder / "small.json", folder / "small-left.json")
    for name in ("repeated", "minival"):
        write(folder / f"{name}.json", document([image(1), image(2)], [annotation(1, 1), annotation(1, 2)]))
    images = [image(n, coco_url=f"http://example.org/val2017/{n}.jpg", neg_category_ids=[n]) for n in (3, 1, 2)]
    outlines = [annotation(n, 3 - n % 2, segmentation=[[1, 1, 5, 1, 5, 5]]) for n in range(5)]
    write(folder / "lvis.json", document(images, outlines))
    segments = [{"id": 9, "category_id": category} for category in (1, 200)]
    masks = [{"image_id": n, "file_name": f"{n}.png", "segments_info": segments} for n in (5, 2, 7)]
    write(folder / "panoptic.json", document(map(image, (2, 5, 7)), masks))
    return folder


def printed(folder, cache, *command):
    """What each of two ranks prints under torchrun, and the log."""
    ranks = ["--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    script = [SCRIPTS / "catalog_idioms.py", folder, "0"]
    log = python(*command, *ranks, *script, cwd=folder, env={"LIGHTCOCO_CACHE": str(cache)}).stderr
    texts = [(folder / f"printed{rank}.txt").read_text() for rank in range(2)]
    return [dict(line.split(": ", 1) for line in text.splitlines()) for text in texts], log


@pytest.fixture(scope="module")
def alone(folder):
    return printed(folder, "", "-m", "torch.distributed.run")[0]


@pytest.fixture(scope="module", params=[[], ["--cache"]], ids=["no option", "cache"])
def idioms(request, tmp_path_factory, folder, alone):
    """What the ranks print without lightcoco and with it, and what it logs."""
    leave = ["--leave", "by name", "--leave", "left.json", "--leave", "small, left"]
    command = ["-m", "lightcoco", "run", *request.param, *leave, "torchrun"]
    return (alone, *printed(folder, tmp_path_factory.mktemp("cache"), *command))


def test_every_idiom_prints_the_same_on_both_ranks(idioms):
    expected, actual, _ = idioms
    assert_same(actual, expected)
    counts = {name: int(expected[0][name].split()[0]) for name in ("laid_out", "capped", "existing", "both")}
    assert counts == {"laid_out": 3000, "capped": 1000, "existing": 2994, "both": 3900}
    assert expected[0]["AP of small"] == "[100]" and "AssertionError" in expected[0]["repeated ids"]
    assert expected[0]["side effects"] == "[1, ['red', 'green'], True, 3000, True]"
    assert all(expected[0][name] != expected[1][name] for name in ("sampled", "ranked", "own files", "own_shard"))


@pytest.mark.parametrize("name", ["a", "laid_out", "partial", "alias", "minival", "lvis_v1", "panoptic"])
def test_a_known_loaders_result_comes_from_a_store(idioms, name):
    assert idioms[2].count(f"serving {name!r} from") == 1


FORKS = ["capped", "by_class", "keep_list", "existing", "shadowed"]


@pytest.mark.parametrize("name", [*FORKS, "both", "unnamed", "p_separated", "forgiving", "logged", "describing"])
def test_any_other_function_runs(idioms, name):
    assert f"serving {name!r} from" not in idioms[2]


def test_what_it_returns_is_moved_if_it_is_large(idioms):
    assert len(re.findall(r"'large': \d+ MiB of heap is now a .* file, shared by 2 processes", idioms[2])) == 1


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("'by name'", "--leave names it"),
        ("'by file'", "which --leave names"),
        ("COCO('small-left.json')", "--leave covers it"),
        ("get_detection_dataset_dicts", "not a version that lightcoco knows"),
    ],
)
def test_what_is_left_alone_is_named_with_the_reason(idioms, name, reason):
    (line,) = {line for line in idioms[2].splitlines() if line.startswith(f"lightcoco: left {name} ")}
    assert reason in line
