"""`cache=True`: a later job reuses the result, until something that it depended on has changed."""

import os
import random
import sys
import time

from helpers import many, python, write

from lightcoco import COCO, convert, share
from lightcoco._share.build import inputs

MODE = "r"


def load(folder, suffix=""):
    names = sorted(os.listdir(folder / "images"))
    with open(folder / os.getenv("LABELS", "labels.txt"), MODE) as file:
        return names, file.read() + suffix, os.getpid()


def test_each_change_builds_it_again_and_is_named(tmp_path, caplog, monkeypatch):
    for name in ("images", "extra/deep"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "labels.txt").write_text("a")
    monkeypatch.setattr(inputs, "_start_of", lambda process: time.time())  # the checkout may be newer than pytest
    cached, suffix = share(load, cache=True, depends_on=[tmp_path / "extra"]), []
    changes = [
        (lambda: (tmp_path / "labels.txt").write_text("b"), f"the file {tmp_path}/labels.txt has changed"),
        (lambda: (tmp_path / "images/1.jpg").touch(), f"the folder {tmp_path}/images has changed"),
        (lambda: (tmp_path / "extra/deep/x").touch(), f"the dependency {tmp_path}/extra has changed"),
        (lambda: monkeypatch.chdir(tmp_path), "the working directory has changed"),
        (lambda: monkeypatch.setattr(sys, "version", "4"), "Python's version has changed"),
        (lambda: monkeypatch.setattr(inputs, "__version__", "9"), "lightcoco's version has changed"),
        (lambda: monkeypatch.setenv("LABELS", "labels.txt"), "the environment variable LABELS has changed"),
        (lambda: monkeypatch.setitem(globals(), "MODE", "rt"), "the global test_share_cache.MODE has changed"),
        (lambda: suffix.append("!"), "no kept result has these arguments"),
    ]
    result = cached(tmp_path)
    for change, message in changes:
        caplog.clear()
        assert cached(tmp_path, *suffix) == result
        assert "as built on 20" in caplog.text and "files read (1), folders listed (1)" in caplog.text
        change()
        earlier, result = result, cached(tmp_path, *suffix)
        assert result[2] != earlier[2] and result[:2] == load(tmp_path, *suffix)[:2]
        assert message in caplog.text


def test_it_depends_on_the_source_of_a_store_that_it_reads(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(inputs, "_start_of", lambda process: time.time())
    convert(path := write(tmp_path / "a.json", many(3)))
    cached = share(lambda: len(COCO(path).imgs), cache=True)
    assert [cached(), cached(), cached()] == [3] * 3 and "reusing" in caplog.text
    write(path, many(4))
    assert cached() == 4


def test_another_seed_builds_it_again(caplog, monkeypatch):
    monkeypatch.setattr(inputs, "_start_of", lambda process: time.time())
    cached, results = share(lambda: (random.random(), os.getpid()), cache=True), []
    for seed in (1, 1, 2):
        random.seed(seed)
        results.append(cached())
    assert results[0] == results[1] and results[2][0] == random.Random(2).random()
    assert "random generator that it draws from has changed" in caplog.text


def test_later_jobs_reuse_it_until_a_module_changes(tmp_path, private_cache):
    (tmp_path / "labels.py").write_text("NAME = 'cat'")
    (tmp_path / "job.py").write_text(
        "import os, sys, lightcoco, labels\n"
        "if sys.argv[1:]: open('labels.py', 'w').write('NAME = \"horse\"')\n"
        "print(*lightcoco.share(cache=True)(lambda: (labels.NAME, os.getpid()))())"
    )

    def job(*arguments):
        return python("-B", "job.py", *arguments, cwd=tmp_path)

    first, second = job(), job()
    assert first.stdout == second.stdout and "reusing" in second.stderr
    edited_while_running = job("edit")
    assert edited_while_running.stdout.startswith("cat") and "labels.py has changed" in edited_while_running.stderr
    assert job().stdout.startswith("horse")
    assert len(list(private_cache.rglob("*result"))) == 1
