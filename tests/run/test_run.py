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
    assert result.stdout.startswith("y\nloading") and result.stdout.endswith("\n[4]\n")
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
        (["--share", "cvs:reader", "x.py"], 1, "--share cvs:reader: there is no module cvs"),
        (["--share", "json.absent:name", "x.py"], 1, "there is no module json.absent"),
        (["--share", "x:Data", "x.py"], 0, "write --share __main__:Data"),
        (["--memory", "much", "x.py"], 2, "'much' is not a number"),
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
    assert all(f"lightcoco: {target}: its data is " in result.stderr for target in targets)
    assert "shared by 2 processes" in result.stderr
    assert NOTHING not in result.stderr and "no effect" not in result.stderr

    script_at(tmp_path / "lines.txt", "three\n")
    actual, built, result = ran(*command)
    assert built == ["lines"] and actual == [text.replace("one", "three") for text in expected]
    assert result.stderr.count("reusing ") == 6


def test_sharing_main_runs_it_once_and_leaves_the_scripts_tracer(tmp_path):
    text = "import sys\ntracer = lambda *_: None\nsys.settrace(tracer)\n"
    text += "def main(): print('epoch'); return open(__file__)\nmain()\nprint(sys.gettrace() is tracer)"
    result = cli("run", "--share", "__main__:main", script_at(tmp_path / "train.py", text))
    assert result.stdout == "epoch\nTrue\n" and "all ranks" not in result.stderr and "no effect" not in result.stderr


def test_share_finds_a_module_that_the_script_puts_on_the_path(tmp_path):
    (tmp_path / "lib/data").mkdir(parents=True)
    script_at(tmp_path / "lib/data/coco.py", "def load(): return 1")
    script_at(tmp_path / "init_paths.py", "import sys; sys.path.append('lib')")
    script_at(tmp_path / "train.py", "import init_paths, data.coco; print(data.coco.load())")
    assert cli("run", "--share", "data.coco:load", "train.py", cwd=tmp_path).stdout == "1\n"


SERVED = "import pycocotools.coco as c; print(type(c.COCO('a.json').anns) is not dict)"


@pytest.mark.parametrize(("own", "seen"), [("NAME = 'theirs'", "theirs"), ("1 / 0", "none"), (None, "none")])
def test_the_users_sitecustomize_is_theirs_and_cannot_lose_the_hooks(tmp_path, own, seen):
    write(tmp_path / "a.json", document([image(1)], [annotation(4, 1)]))
    if own:
        script_at(tmp_path / "sitecustomize.py", own)
    text = "import sys; print(getattr(sys.modules.get('sitecustomize'), 'NAME', 'none'), 'startup' in str(sys.path))"
    text += f"\n{SERVED}"
    paths = {"PYTHONPATH": os.pathsep.join([ENVIRONMENT["PYTHONPATH"], str(tmp_path)])}
    result = cli("run", "--pycocotools", script_at(tmp_path / "train.py", text), cwd=tmp_path, env=paths)
    assert f"{seen} False\nloading" in result.stdout and result.stdout.endswith("\nTrue\n")


def test_the_settings_reach_a_node_that_gets_only_pythons_variables_unquoted(tmp_path):
    """As DeepSpeed passes them."""
    write(tmp_path / "a.json", document([image(1)], [annotation(4, 1)]))
    script_at(tmp_path / "train.py", SERVED)
    text = f"""if True:
        import os, subprocess
        exports = "".join(f"export {{k}}={{v}}; " for k, v in os.environ.items() if k.startswith("PYTHON"))
        subprocess.run(exports + "{sys.executable} train.py", shell=True, env={{"HOME": "."}})"""
    launcher = script_at(tmp_path / "launcher.py", text)
    assert cli("run", "--pycocotools", "--leave", "a b'c", launcher, cwd=tmp_path).stdout.endswith("\nTrue\n")


def test_an_error_about_a_stand_in_names_the_option(tmp_path):
    write(tmp_path / "a.json", document([image(1)], [annotation(4, 1)]))
    text = "from pycocotools.coco import COCO; list.append(COCO('a.json').dataset['images'], 1)"
    script_at(tmp_path / "train.py", text)
    command = ["-m", "lightcoco", "run", "--pycocotools"]
    assert "pass --leave" in python(*command, "train.py", status=1, cwd=tmp_path).stderr
    assert "left COCO('a.json') alone" in python(*command, "--leave", "./a.json", "train.py", cwd=tmp_path).stderr
