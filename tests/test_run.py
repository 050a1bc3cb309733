"""`lightcoco run` on commands that know nothing of lightcoco."""

import os
import signal
import sys

import pytest
from helpers import ENVIRONMENT, annotation, cli, document, image, python, start, wait_until, write

NOTHING = "nothing was served or shared"


def script_at(path, text, mode=0o644):
    path.write_text(text)
    path.chmod(mode)
    return path


def test_the_script_runs_as_under_python(tmp_path):
    script_at(tmp_path / "sitecustomize.py", "import os; os.environ['SEEN'] = 'yes'")
    text = "import os, sys; print(__name__, sys.argv[1:], os.environ['SEEN'], 'numpy' in sys.modules); exit(3)"
    script = script_at(tmp_path / "script.py", text)
    paths = {"PYTHONPATH": os.pathsep.join([ENVIRONMENT["PYTHONPATH"], str(tmp_path)])}
    for command in ([script], ["-m", "script"], [sys.executable, script]):
        result = cli("run", *command, "--pycocotools", "-m", "a b", "$HOME", status=3, env=paths)
        assert result.stdout == "__main__ ['--pycocotools', '-m', 'a b', '$HOME'] yes False\n"
        assert result.stderr.count(NOTHING) == 1


@pytest.mark.parametrize("command", ["bash train.sh", "./train.sh", "./bare.sh", "env A=1 sh train.sh"])
def test_any_command_has_the_hooks_in_its_pythons(tmp_path, command):
    write(tmp_path / "a.json", document([image(1)], [annotation(4, 1)]))
    script_at(tmp_path / "train.py", "from pycocotools.coco import COCO; print(COCO('a.json').getAnnIds(1))")
    lines = f"{sys.executable} -c pass\nyes | head -1\nPYTHONPATH=.:$PYTHONPATH {sys.executable} train.py\nexit $1\n"
    script_at(tmp_path / "train.sh", f"#!/bin/sh\n{lines}", 0o755)
    script_at(tmp_path / "bare.sh", lines, 0o755)
    result = cli("run", "--pycocotools", *command.split(), "5", status=5, cwd=tmp_path)
    assert result.stdout == "y\n[4]\n"
    assert result.stderr.endswith(f"lightcoco: serving COCO('a.json') from {tmp_path / 'a.lightcoco'}\n")
    assert NOTHING not in result.stderr and "Broken pipe" not in result.stderr


def test_a_shebangs_flags_hold_and_a_mistyped_leave_is_named(tmp_path):
    script = script_at(tmp_path / "train", "#!/usr/bin/env -S python3 -O\nprint(__debug__)", 0o755)
    result = cli("run", "--leave", "coco_trian", script)
    assert result.stdout == "False\n" and "--leave coco_trian had no effect" in result.stderr


def test_a_killed_command_still_reports_and_leaves_no_folder(tmp_path):
    command = ["-m", "lightcoco", "run", "--share", "absent:name", "sh", "-c", "echo $$; exec sleep 60"]
    with start(*command, env={"TMPDIR": str(tmp_path)}) as process:
        assert int(process.stdout.readline()) == process.pid and len(os.listdir(tmp_path)) == 1
        process.kill()
        log = process.stderr.read()
    assert process.returncode == -signal.SIGKILL
    assert log.count(NOTHING) == 1 and log.count("--share absent:name had no effect") == 1
    wait_until(lambda: not os.listdir(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent.py"], 1, "absent.py: no such Python script or command"),
        (["plain.sh"], 1, "lightcoco run bash plain.sh"),
        (["--share", "a.b", "x.py"], 2, "'a.b' is not MODULE:NAME"),
        (["--share", "csv:absent", "x.py"], 1, "--share csv:absent: csv has no absent"),
        (["--share", "csv:QUOTE_ALL", "x.py"], 1, "not a function or a class"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, status, message):
    script_at(tmp_path / "plain.sh", "#!/bin/sh\n")
    script_at(tmp_path / "x.py", "import csv")
    assert message in python("-m", "lightcoco", "run", *arguments, status=status, cwd=tmp_path).stderr


PROJECT = """
import functools, json, random

def note(name):
    with open("built", "a") as file:
        print(name, file=file)

def load(count):
    note("load")
    return [{"n": n, "box": [n] * 4} for n in range(count)]

def lines():
    note("lines")
    yield from open("lines.txt")

@functools.lru_cache(None)
def decorated():
    note("decorated")
    return list(range(3))

class Data:
    def __init__(self, count, transform=None):
        note("Data")
        self.records, self.transform = random.Random(1).sample(load(count), count), transform

    @staticmethod
    def table():
        note("table")
        return {"a": 1}

REGISTRY = {"Data": Data, "load": load}
"""
SCRIPT = """
import inspect, json, multiprocessing, pickle
import project

class Wider(project.Data):
    def __init__(self):
        super().__init__(5000, lambda record: record["n"])
        self.records[3]["edited"] = True

def own():
    project.note("own")
    return [[n] for n in range(4)]

def rank(number, barrier):
    wider, made = Wider(), project.REGISTRY["Data"](4000)
    seen = [type(made) is project.Data, isinstance(wider, project.Data), wider.transform(wider.records[0])]
    seen += [inspect.getfullargspec(project.Data.__init__).args, pickle.loads(pickle.dumps(made)).records[-1]]
    seen += [project.REGISTRY["load"](6000)[-1], next(project.lines()), project.decorated(), own(), made.table()]
    with open(f"rank{number}", "w") as file:
        print(seen, json.dumps(wider.records, default=str), file=file)
    print(type(wider.records).__name__)
    barrier.wait()

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    for process in [context.Process(target=rank, args=(number, barrier)) for number in range(2)]:
        process.start()
    for process in multiprocessing.active_children():
        process.join()
"""


def test_what_share_names_is_built_once_and_stays_what_it_was(tmp_path):
    script_at(tmp_path / "project.py", PROJECT)
    script_at(tmp_path / "train.py", SCRIPT)
    script_at(tmp_path / "lines.txt", "one\ntwo\n")

    def ran(*command):
        (tmp_path / "built").write_text("")
        result = python(*command, "train.py", cwd=tmp_path)
        printed = [(tmp_path / f"rank{rank}").read_text() for rank in range(2)]
        return printed, sorted((tmp_path / "built").read_text().split()), result

    expected, built_alone, _ = ran()
    targets = [f"project:{name}" for name in ("Data", "load", "lines", "decorated", "Data.table")] + ["__main__:own"]
    command = ["-m", "lightcoco", "run", "--cache", *(f"--share={target}" for target in targets)]
    actual, built, result = ran(*command)
    assert actual == expected and built == built_alone[::2] and result.stdout.split() == ["SharedList"] * 2
    assert all(result.stderr.count(f"sharing {target}\n") == 1 for target in targets)
    assert NOTHING not in result.stderr and "no effect" not in result.stderr

    script_at(tmp_path / "lines.txt", "three\n")
    actual, built, result = ran(*command)
    assert built == ["lines"] and actual == [text.replace("one", "three") for text in expected]
    assert result.stderr.count("reusing ") == 6


def test_a_large_file_that_a_process_parses_is_named_once_with_the_option(tmp_path):
    content = document([image(1)], [annotation(1, 1)], padding=" " * (16 << 20))
    for name in ("a", "b", "left"):
        write(tmp_path / f"{name}.json", content)
    script_at(
        tmp_path / "data.py",
        "import json\n"
        "from pycocotools.coco import COCO\n"
        "class Base:\n"
        "    def __init__(self): self.load()\n"
        "    def load(self): self.coco = COCO('a.json')\n"
        "class Boxes(Base): pass\n"
        "def read(name): return [json.load(open(each)) for each in [name]]\n",
    )
    text = "import data, os; child = os.fork(); data.Boxes(), data.read('b.json'), data.read('left.json')\n"
    script_at(tmp_path / "train.py", f"{text}child and os.wait()")
    log = cli("run", "--leave", "left.json", "train.py", cwd=tmp_path).stderr.splitlines()
    assert len(log) == 3 and NOTHING in log[2]
    assert "'a.json' (16 MiB)" in log[0] and "--share data:Boxes would" in log[0] and "--pycocotools" in log[0]
    assert "'b.json'" in log[1] and "--share data:read would" in log[1] and "--pycocotools" not in log[1]
    log = cli("run", "--share", "data:Boxes", "--share", "data:read", "train.py", cwd=tmp_path).stderr
    assert "by itself" not in log and "sharing data:Boxes" in log


def test_an_error_about_a_stand_in_names_the_option(tmp_path):
    write(tmp_path / "a.json", document([image(1)], [annotation(4, 1)]))
    text = "from pycocotools.coco import COCO; list.append(COCO('a.json').dataset['images'], 1)"
    script_at(tmp_path / "train.py", text)
    command = ["-m", "lightcoco", "run", "--pycocotools"]
    assert "pass --leave" in python(*command, "train.py", status=1, cwd=tmp_path).stderr
    assert "left COCO('a.json') alone" in python(*command, "--leave", "./a.json", "train.py", cwd=tmp_path).stderr
