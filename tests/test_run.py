"""`lightcoco run` on scripts that know nothing of lightcoco."""

import os
from importlib.util import find_spec

import pytest
from helpers import ENVIRONMENT, ROOT, annotation, assert_same, cli, document, free_port, image, load, python, write

SCRIPTS = ROOT / "tests" / "scripts"
needs_detectron2 = pytest.mark.skipif(find_spec("detectron2") is None, reason="needs detectron2")


def test_the_script_runs_as_under_python(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['SEEN'] = 'yes'")
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys; print(__name__, sys.argv[1:], os.environ['SEEN'], 'numpy' in sys.modules); exit(3)"
    )
    paths = {"PYTHONPATH": os.pathsep.join([ENVIRONMENT["PYTHONPATH"], str(tmp_path)])}
    for command in ([script], ["-m", "script"]):
        result = cli("run", *command, "--pycocotools", "-m", "a b", "$HOME", status=3, env=paths)
        assert result.stdout == "__main__ ['--pycocotools', '-m', 'a b', '$HOME'] yes False\n"


def test_a_missing_script():
    assert "absent.py: no such Python script or command" in cli("run", "absent.py", status=1).stderr


@pytest.mark.parametrize(("flags", "package"), [([], "pycocotools"), (["--pycocotools"], "lightcoco")])
def test_pycocotools_is_served_when_asked_also_in_spawned_processes(tmp_path, flags, package):
    path = write(tmp_path / "a.json", document([image(1)], [annotation(4, 1)]))
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, sys\n"
        "from pycocotools.coco import COCO\n"
        "def report():\n"
        "    coco = COCO(sys.argv[1])\n"
        "    print(type(coco).__module__.split('.')[0], coco.getAnnIds(1), type(COCO()) is COCO)\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=report).start()\n"
    )
    assert cli("run", *flags, script, path).stdout.splitlines()[-1] == f"{package} [4] True"


@needs_detectron2
def test_training_on_two_ranks_gives_the_same_losses_and_scores(tmp_path):
    from scenes import write_scenes

    write_scenes(tmp_path)
    python(SCRIPTS / "train_tiny.py", tmp_path, "plain")
    expected = [load(tmp_path / f"rank{rank}.json") for rank in range(2)]
    assert expected[0]["kinds"] == ["list", "pycocotools"] and expected[0]["scores"]["bbox"]["AP50"] > 0
    result = python("-m", "lightcoco", "run", SCRIPTS / "train_tiny.py", tmp_path, "served")
    for rank, report in enumerate(expected):
        assert_same(load(tmp_path / f"rank{rank}.json"), {**report, "kinds": ["InPlaceOfList", "lightcoco"]})
    assert result.stderr.count("serving 'scenes' from") == 1


@needs_detectron2
def test_only_datasets_with_equal_records_are_taken_over_also_under_torchrun(tmp_path):
    annotations = [annotation(n, n, bbox=[1, 1, 1 if n == 617 else 9, 9], difficult=n == 401) for n in range(1000)]
    (tmp_path / "train").mkdir()
    write(tmp_path / "train/scenes.json", document(map(image, range(1000)), annotations))
    python(SCRIPTS / "forked_loaders.py", tmp_path)
    expected = load(tmp_path / "rank.json")
    torchrun = ["torchrun", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    log = python("-m", "lightcoco", "run", "--leave", "left", *torchrun, SCRIPTS / "forked_loaders.py", tmp_path).stderr
    for name in ("plain", "partial", "by path"):
        expected[name]["kind"] = "InPlaceOfList"
        assert f"serving {name!r}" in log
    for rank in range(2):
        assert_same(load(tmp_path / f"rank{rank}.json"), expected)
    assert "left 'fork' alone" in log
    for name in ("edited", "derived", "unnamed", "custom", "cached", "rare key", "left"):
        assert f"left {name!r} alone" in log
