"""`cache=True`: a later job reuses the result, until something that it depended on has changed."""

import functools
import glob
import http.server
import multiprocessing
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing
from urllib.request import urlopen

import numpy as np
import pytest
from helpers import cli, many, python, write

from lightcoco import COCO, LightCocoDataset, convert, share
from lightcoco._move import folders
from lightcoco._move.once import kept
from lightcoco._move.once.api import ShareOptions, wrap

MODE = "r"


@pytest.fixture(autouse=True)
def modules_count_as_old(monkeypatch):
    monkeypatch.setattr(kept, "_start_of", lambda process: time.time())  # the checkout may be newer than pytest


def load(folder, suffix=""):
    names = sorted(os.listdir(folder / "images"))
    with open(folder / os.getenv("LABELS", "labels.txt"), MODE) as file:
        return names, file.read() + suffix, uuid.uuid4()


def test_each_change_builds_it_again_and_is_named(tmp_path, caplog, monkeypatch):
    for name in ("images", "extra/deep"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "labels.txt").write_text("a")
    cached, suffix = share(load, cache=True, depends_on=[tmp_path / "extra"]), []
    changes = [
        (lambda: (tmp_path / "labels.txt").write_text("b"), f"the file {tmp_path}/labels.txt has changed"),
        (lambda: (tmp_path / "images/1.jpg").touch(), f"the folder {tmp_path}/images has changed"),
        (lambda: (tmp_path / "extra/deep/x").touch(), f"the dependency {tmp_path}/extra has changed"),
        (lambda: monkeypatch.chdir(tmp_path), "the working directory has changed"),
        (lambda: monkeypatch.setattr(sys, "version", "4"), "Python's version has changed"),
        (lambda: monkeypatch.setattr(kept, "__version__", "9"), "lightcoco's version has changed"),
        (lambda: monkeypatch.setenv("LABELS", "labels.txt"), "the environment variable LABELS has changed"),
        (lambda: monkeypatch.setitem(globals(), "MODE", "rt"), "the global test_share_cache.MODE has changed"),
        (lambda: suffix.append("!"), "no kept result has these arguments"),
    ]
    result = cached(tmp_path)
    for change, message in changes:
        caplog.clear()
        assert cached(tmp_path, *suffix) == result
        assert "as built on 20" in caplog.text
        change()
        earlier, result = result, cached(tmp_path, *suffix)
        assert result[2] != earlier[2] and result[:2] == load(tmp_path, *suffix)[:2]
        assert message in caplog.text


def test_it_depends_on_the_source_of_a_store_that_it_reads(tmp_path, caplog):
    convert(path := write(tmp_path / "a.json", many(3)))
    cached = share(lambda: len(COCO(path).imgs), cache=True)
    assert [cached(), cached(), cached()] == [3] * 3 and "reusing" in caplog.text
    write(path, many(4))
    assert cached() == 4


def test_a_later_job_reuses_what_was_built_from_a_moved_store_until_its_source_changes(tmp_path):
    (tmp_path / "old").mkdir()
    convert(write(tmp_path / "old/a.json", many(3)))
    folder = (tmp_path / "old").rename(tmp_path / "new")
    (tmp_path / "job.py").write_text(
        "from lightcoco import COCO, share; print(share(lambda: len(COCO('new/a.lightcoco').imgs), cache=True)())"
    )
    time.sleep(0.05)  # a script that is newer than its process's start, to the clock's tick, is not trusted
    results = [python("job.py", cwd=tmp_path) for _ in range(2)]
    assert "reusing" in results[1].stderr, results[1].stderr
    write(folder / "a.json", many(4))
    assert [each.stdout for each in (*results, python("job.py", cwd=tmp_path))] == ["3\n", "3\n", "4\n"]


def test_lightcocos_own_random_names_are_no_draw_of_a_builder_that_nobody_vouched_for(tmp_path, caplog):
    path, options = write(tmp_path / "a.json", many(3)), ShareOptions(cache=True, unasked=True)
    assert wrap(lambda: len(LightCocoDataset(path, "images")), options)() == 3 and "random" not in caplog.text
    wrap(lambda: uuid.uuid4(), options)()
    assert "it draws random numbers" in caplog.text


def test_a_folder_of_an_earlier_cache_that_is_let_go_during_the_build_is_no_input(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setenv("LIGHTCOCO_CACHE", str(tmp_path / "earlier"))
        monkeypatch.setattr(sys, "lease", folders.Lease(folders.node_folder() / "dropped"), raising=False)
    cached = share(lambda: (sys.lease.release(), uuid.uuid4()), cache=True)
    assert cached() == cached()


def test_another_seed_builds_it_again(caplog):
    cached, results = share(lambda: (random.random(), uuid.uuid4()), cache=True), []
    for seed in (1, 1, 2):
        random.seed(seed)
        results.append(cached())
    assert results[0] == results[1] and results[2][0] == random.Random(2).random()
    assert "random generator that it draws from has changed" in caplog.text


def test_a_seed_that_left_the_generator_as_it_was_is_still_set_by_a_later_job():
    cached, draws = share(lambda: random.seed(0), cache=True), []
    for seed in (0, 1):
        random.seed(seed)
        cached()
        draws.append(random.random())
    assert draws == [random.Random(0).random()] * 2


def test_a_draw_counts_though_a_seed_puts_the_generator_back():
    cached = share(lambda: (random.random(), random.seed(0))[0], cache=True)
    for seed in (0, 1):
        random.seed(seed)
        assert cached() == random.Random(seed).random()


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


def test_a_module_that_each_job_generates_is_known_by_its_text(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, pathlib, sys, tempfile, lightcoco\n"
        "folder = tempfile.TemporaryDirectory()\n"
        "pathlib.Path(folder.name, 'made.py').write_text(f'NAME = {sys.argv[1]!r}')\n"
        "sys.path.append(folder.name)\n"
        "import made\n"
        "print(*lightcoco.share(cache=True)(lambda: (sys.modules['made'].NAME, os.getpid()))())"
    )
    time.sleep(0.05)
    first, second, third = (python("-B", "job.py", name, cwd=tmp_path).stdout for name in ("cat", "cat", "dog"))
    assert first == second and third.startswith("dog")


def test_a_coco_class_in_the_builder_is_still_served(tmp_path):
    convert(write(tmp_path / "a.json", many(3)))
    (tmp_path / "job.py").write_text(
        "from pycocotools.coco import COCO\n"
        "def load(): return type(COCO('a.json').anns) is dict\n"
        "def main(): print(load())\n"
        "main()"
    )
    result = cli("run", "--pycocotools", "--share", "__main__:load", "--cache", "job.py", cwd=tmp_path)
    assert result.stdout.endswith("False\n") and "not kept" not in result.stderr, result.stderr


JOB = """
import importlib.util, multiprocessing, os, pathlib, lightcoco, tqdm

def in_pool(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(pathlib.Path("input.py").read_text)[-2]

def in_tqdm():
    return list(tqdm.tqdm((os.environ["INPUT"] for _ in range(1)), disable=None))[0]

def from_config():
    spec = importlib.util.spec_from_file_location("config", "input.py")
    config = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(config)
    return config.VALUE

def fork(): return in_pool("fork")
def spawn(): return in_pool("spawn")
def forkserver(): return in_pool("forkserver")

if __name__ == "__main__":
    print(*(lightcoco.share(each, cache=True)() for each in (fork, in_tqdm, from_config, spawn, forkserver)))
"""


def test_a_hidden_input_is_seen_or_the_result_is_not_kept(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    logs = []
    for value in "aab":
        if value != "a" or not logs:
            (tmp_path / "input.py").write_text(f"{'#' * len(logs)}\nVALUE = '{value}'")
        result = python("job.py", cwd=tmp_path, env={"INPUT": value})
        assert result.stdout.split() == [value] * 5
        logs.append(result.stderr)
    assert re.findall(r"reusing __main__.(\w+)", logs[1]) == ["fork", "in_tqdm", "from_config"]
    assert re.findall(r"(\w+) is not kept", logs[1]) == ["spawn", "forkserver"]


BESIDE_THE_BUILDER = {
    "reusing": "from loguru import logger as l; l.add('log', enqueue=True); use = lambda: l.info('a') or l.complete()",
    "is not kept": "import multiprocessing; pool = multiprocessing.Pool(1); use = lambda: pool.apply(int)",
}


@pytest.mark.parametrize("outcome", BESIDE_THE_BUILDER)
def test_an_earlier_pool_hides_inputs_and_a_loggers_queue_does_not(tmp_path, outcome):
    pytest.importorskip("loguru")
    (tmp_path / "library.py").write_text(BESIDE_THE_BUILDER[outcome])
    builder = "def load(): sys.modules['library'].use()"
    (tmp_path / "job.py").write_text(f"import sys, library, lightcoco\n{builder}\nlightcoco.share(load, cache=True)()")
    assert outcome in [python("job.py", cwd=tmp_path).stderr for _ in range(2)][1]


def test_a_damaged_result_is_built_again(private_cache, tmp_path):
    script = (
        "import lightcoco; print(lightcoco.share(lambda: ({'t': f'text {n}'} for n in range(999)), cache=True)()[77])"
    )
    (tmp_path / "job.py").write_text(script)
    expected = python("job.py", cwd=tmp_path).stdout
    assert "reusing" in python("job.py", cwd=tmp_path).stderr
    for damage in (lambda data: data[:-20], lambda data: data.replace(b"text 77", b"text 88")):
        path = max(private_cache.rglob("*.result"), key=lambda path: path.stat().st_size)
        path.write_bytes(damage(path.read_bytes()))
        again = python("job.py", cwd=tmp_path)
        assert again.stdout == expected == "{'t': 'text 77'}\n" and "the kept file has changed" in again.stderr


@functools.lru_cache(maxsize=None)
def labels(folder):
    return (folder / "labels").read_text()


def through_c(folder):
    with closing(sqlite3.connect(f"{folder}/labels.db")) as database:
        return database.execute("select text from labels").fetchone()[0][0]


def beside_a_header(folder):
    with open(folder / "large.npy", "rb") as file:
        return file.read(6), through_c(folder)


def in_a_pool(read, folder):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return set(pool.starmap(with_ballast, [(read, folder, bytes(10_000))] * 10, chunksize=1)).pop()[0]


def with_ballast(read, folder, ballast):
    return read(folder), ballast


def after_a_pool(folder):
    return in_a_pool(str, folder), through_c(folder)


def through_python(folder):
    with np.load(folder / "large.npz") as archive, open(folder / "large.npy", "rb") as file:
        sizes = (
            len(archive["b"]),
            len(archive["a"]),
            len(np.load(folder / "large.npy")),
            len(file.read(6) + file.read()),
        )
    return sizes, (folder / "labels").read_text()


def through_http(folder):
    return urlopen((folder / "url").read_text()).read().decode()


HIDDEN = {
    "exists": (lambda folder: os.path.exists(folder / "b/labels"), "reusing"),
    "pathlib": (lambda folder: (folder / "b/labels").is_file(), "reusing"),
    "getsize": (lambda folder: os.path.getsize(folder / "labels"), "reusing"),
    "glob": (lambda folder: sorted(glob.glob(f"{folder}/*/labels")), "reusing"),
    "lru_cache": (lambda folder: labels(folder), "had read and cached before"),
    "a program": (lambda folder: subprocess.check_output(["cat", folder / "labels"]), "runs another program"),
    "C code": (through_c, "reads through C code"),
    "C code beside a header": (beside_a_header, "reads through C code"),
    "C code in a pool": (lambda folder: in_a_pool(through_c, folder), "reads through C code"),
    "C code after a pool": (after_a_pool, "reads through C code"),
    "numpy": (through_python, "reusing"),
    "numpy in a pool": (lambda folder: in_a_pool(through_python, folder), "reusing"),
    "a URL": (through_http, "uses the network"),
}


@pytest.mark.parametrize("way", HIDDEN)
def test_what_python_does_not_open_is_compared_too_or_the_result_is_not_kept(way, tmp_path, caplog):
    def set_labels(name, times):
        (tmp_path / name / "labels").touch()
        (tmp_path / "labels").write_text(name * times)
        with closing(sqlite3.connect(tmp_path / "labels.db")) as database:
            database.executescript(f"drop table if exists labels; create table labels as select '{name * 10**5}' text")
        labels.cache_clear()
        labels(tmp_path)

    read, outcome = HIDDEN[way]
    np.save(tmp_path / "large.npy", np.zeros(50_000))
    np.savez(tmp_path / "large.npz", a=np.zeros(9), b=np.zeros(20_000))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(tmp_path))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / "url").write_text(f"http://127.0.0.1:{server.server_port}/labels")
        (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
        set_labels("a", 1)
        cached = share(read, cache=True)
        first = cached(tmp_path)
        assert cached(tmp_path) == first and outcome in caplog.text
        set_labels("b", 2)
        assert cached(tmp_path) == read(tmp_path) != first
        server.shutdown()


def test_a_file_that_is_given_counts_whoever_reads_it_and_depends_on_vouches_for_a_program(tmp_path, caplog):
    (tmp_path / "other").touch()
    cached = share(lambda path: subprocess.check_output(["cat", path]), cache=True, depends_on=tmp_path / "other")
    for text in ("a", "bb"):
        (tmp_path / "labels").write_text(text)
        assert [cached(tmp_path / "labels") for _ in range(2)] == [text.encode()] * 2
    assert caplog.text.count("reusing") == 2


def test_a_draw_with_no_seed_is_made_anew_by_each_job(caplog):
    cached = share(lambda: np.random.default_rng().random(), cache=True)
    assert cached() != cached() and "has no seed" in caplog.text


def test_copying_a_link_works_while_paths_are_watched(tmp_path):
    (tmp_path / "link").symlink_to("target")
    share(lambda: shutil.copy2(tmp_path / "link", tmp_path / "copy", follow_symlinks=False), cache=True)()
    assert os.readlink(tmp_path / "copy") == "target"


def test_links_and_paths_inside_arguments_are_followed(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "labels").write_text(name)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/latest").symlink_to(tmp_path / "a")
    (tmp_path / "data/again").symlink_to(tmp_path / "data")
    cat = share(
        lambda path: subprocess.getoutput(f"cat {path}/latest/labels"), cache=True, depends_on=tmp_path / "data"
    )
    given = share(lambda paths: subprocess.getoutput(f"cat {paths['file']}"), cache=True, depends_on=tmp_path / "b")
    in_tuple = share(lambda paths: subprocess.getoutput(f"cat {paths[0]}"), cache=True, depends_on=tmp_path / "b")
    for text in ("a", "aa"):
        (tmp_path / "a/labels").write_text(text)
        assert cat(tmp_path / "data") == given({"file": f"{tmp_path}/a/labels"}) == text
        assert in_tuple((f"{tmp_path}/a/labels",)) == text
    resolved = share(lambda path: (path.resolve() / "labels").read_text(), cache=True)
    assert resolved(tmp_path / "data/latest") == "aa"
    (tmp_path / "data/latest").unlink()
    (tmp_path / "data/latest").symlink_to(tmp_path / "b")
    assert resolved(tmp_path / "data/latest") == "b"


def test_nothing_is_kept_if_the_cache_is_emptied_during_the_build(private_cache, caplog):
    share(lambda: shutil.rmtree(private_cache), cache=True)()
    assert "was emptied" in caplog.text and not list(private_cache.rglob("*.entry"))
