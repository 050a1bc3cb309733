"""With no option, `lightcoco run` moves the data that each rank has built, and changes nothing that the script sees."""

import re
from importlib.util import find_spec

import pytest
from helpers import ROOT, cli, free_port, load, python, start, wait_until

from lightcoco._move import folders

pytest.importorskip("torch")

# "what_must_stay" leaves free heap behind. A builder that fits into it is moved only when its DataLoader is made.
PARTS = ["identities", "what_the_code_depends_on", "what_must_stay", "threads", "holders", "arguments", "rebuilt"]
PARTS += ["classes", *["threaded_libraries"] * all(map(find_spec, ["polars", "sklearn"]))]
BY_RANK = ["in tqdm", "in a pool", "rank from an import", "fork_rng", "initial_seed", "makes a folder"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """What two ranks see without and with `lightcoco run`, which containers stay real, the log, and the cache."""
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "reads_the_rank.py").write_text("import os; RANK = int(os.environ['RANK'])")

    def run(*command):
        ranks = ["-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={free_port()}"]
        script = [ROOT / "tests/scripts/datasets_on_ranks.py", *PARTS]
        log = python(*command, *ranks, *script, cwd=folder, env={"LIGHTCOCO_CACHE": str(folder / "cache")}).stderr
        return [load(folder / f"seen-{rank}.json") for rank in range(2)], log

    expected, _ = run()
    actual, log = run("-m", "lightcoco", "run")
    return expected, actual, [load(folder / f"real-{rank}.json") for rank in range(2)], log, folder / "cache"


def test_both_ranks_see_what_they_saw_without(runs):
    expected, actual, *_ = runs
    assert actual == expected
    assert all(expected[0][name] != expected[1][name] for name in BY_RANK)
    assert expected[0]["globals"] == [True, True] and expected[0]["files of objects"]
    assert expected[0]["no write is lost"] and expected[0]["held records"][2:] == [True, True, 3.0, True]


def test_what_stays_a_real_container(runs):
    stays = {"empty cache", "full cache", "objects", "tensors", "one tensor among records", "parts", "classes"}
    for real in runs[2]:
        assert {name for name in real if real[name]} == {*stays, "under a thread", "a variable"}
        assert len(real) > 20


def test_the_log_has_a_line_for_each_dataset(runs):
    log = runs[3]
    assert len(re.findall(r"WithEpoch: \d+ MiB of heap is now a [\d.]+ MiB file, shared by 2 processes", log)) == 1
    distinct = {tuple(seen[name][1] for seen in runs[0]) for name in BY_RANK}  # equal data is reported once
    assert len(re.findall(r"Made: .* 2 files of .* since 2 processes built different data", log)) == len(distinct) > 2
    assert log.count("left NoBase alone: the variable `mine` of the running function holders() holds its list") == 1
    assert "make_loader" not in log and "--share" not in log


def test_no_file_outlives_the_job(runs):
    assert not [path for path in runs[4].rglob("*") if path.is_file() and path.parent.name != folders.SIZES]


SCRIPT = """
import json, os, sys, time
from torch.utils.data import DataLoader, Dataset

def heap():
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])

class Base(Dataset):
    def __len__(self): return len(self.records)
    def __getitem__(self, index): return self.records[index]

class Lines(Base):
    def __init__(self):
        self.records = [{"points": [n + 1 for n in json.loads(line)["points"]]} for line in open("lines.jsonl")]
        self.scattered = [each["points"][0] for each in self.records[::40]]

def make():
    return Lines()

before = heap()
made = make()
next(iter(DataLoader(made, collate_fn=len)))
print(type(made.records) is list, heap() - before, sum(made.scattered), flush=True)
time.sleep(float(os.environ.get("SLEEP", 0)))
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    line = '{"points": [' + ", ".join(f"{n}.5" for n in range(100)) + "]}\n"
    (tmp_path / "lines.jsonl").write_text(line * 25_000)
    return tmp_path


def test_the_heap_really_goes_back_though_small_lists_lie_scattered_in_it(folder):
    plain = python("train.py", cwd=folder).stdout.split()
    result = cli("run", "train.py", cwd=folder)
    ours, reported = result.stdout.split(), int(re.search(r"Lines: (\d+) MiB of heap", result.stderr)[1])
    assert (ours[0], ours[2]) == ("False", plain[2]) and int(ours[1]) < int(plain[1]) / 10
    assert abs(reported - int(plain[1]) / 1024) < 15


@pytest.mark.parametrize("name", ["Lines", "__main__:Base", "make", "lines.jsonl"])
def test_leave_takes_a_class_a_function_or_a_file(folder, name):
    result = cli("run", "--leave", name, "train.py", cwd=folder)
    assert result.stdout.startswith("True") and "left Lines alone" in result.stderr and "no effect" not in result.stderr


def test_a_dataclass_loads_in_its_post_init(folder):
    script = SCRIPT.replace("class Lines", "import dataclasses\n@dataclasses.dataclass\nclass Lines")
    (folder / "train.py").write_text(script.replace("__init__", "__post_init__"))
    assert cli("run", "--leave", "lines.jsonl", "train.py", cwd=folder).stdout.startswith("True")


NOTHING_ELSE_CHANGES = """
import json, math, multiprocessing, pickle
import numpy as np
from torch.utils.data import Dataset

class Table(Dataset):
    def __init__(self):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            missing = [np.nan, math.nan, json.loads("NaN"), *pool.map(json.loads, ["1.5"])]
        self.parse = json.loads
        self.records = [{"id": n, "weight": missing[n % 4], "box": [n / 3] * 9} for n in range(60_000)]
        self.weights = [float("nan"), 1.0] * 20
        self.order = {65536}
        self.order.update(range(1000))
        self.order.discard(65536)

table = Table()
table.records[3]["weight"] = np.nan
weights = [each["weight"] for each in table.records]
print([weights.count(each) for each in (np.nan, math.nan, json.loads("NaN"))], table.records[3]["weight"] is np.nan)
print(len(set(table.weights)), list(table.order)[:5], pickle.loads(pickle.dumps(table.parse)) is json.loads)
"""


def test_nans_the_order_of_a_set_and_json_loads_are_as_without(tmp_path):
    (tmp_path / "a.py").write_text(NOTHING_ELSE_CHANGES)
    result = cli("run", "a.py", cwd=tmp_path)
    assert result.stdout == python("a.py", cwd=tmp_path).stdout and "of heap is now" in result.stderr


@pytest.mark.parametrize("fault", ["full", "not a folder", "not private"])
def test_a_cache_directory_that_cannot_be_used_leaves_the_data_alone(folder, fault, private_cache):
    if fault == "full":
        limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
        (folder / "train.py").write_text(f"{limit}\n{SCRIPT}")
    elif fault == "not private":
        (private_cache / folders.top_name()).mkdir(mode=0o777)
    cache = folder / "train.py" / "cache" if fault == "not a folder" else private_cache
    result = cli("run", "train.py", cwd=folder, env={"LIGHTCOCO_CACHE": str(cache)})
    assert result.stdout.startswith("True") and result.stderr.count("left Lines alone: it cannot be written") == 1
    assert "LIGHTCOCO_CACHE" in result.stderr and not list(private_cache.rglob("result"))


def test_the_next_job_removes_what_a_killed_one_left_on_any_host(folder, private_cache):
    with start("-m", "lightcoco", "run", "train.py", cwd=folder, env={"SLEEP": "200"}) as job:
        try:
            job.stdout.readline()
            (result,) = private_cache.rglob("result")
            node = result.parent.parent
            other = node.rename(node.with_name("another-host@another-boot"))
            python("-c", "import lightcoco; lightcoco.share(int)()")
            assert len(list(other.rglob("result"))) == 1  # it is still in use
        finally:
            job.kill()
    python("-c", "import lightcoco; lightcoco.share(int)()")
    assert not other.exists()


def test_no_file_outlives_a_job_whose_workers_last_until_its_exit(folder, private_cache):
    workers = "num_workers=1, persistent_workers=True, multiprocessing_context='fork'"
    ending = f"loader = DataLoader(made, collate_fn=len, {workers})\nnext(iter(loader))"
    (folder / "train.py").write_text(SCRIPT + ending)
    assert cli("run", "train.py", cwd=folder).stdout.startswith("False") and not list(private_cache.rglob("result"))


def test_a_file_goes_when_its_last_user_drops_it(folder, private_cache):
    ending = "del made\nimport gc; gc.collect()\nprint('dropped', flush=True)\ntime.sleep(200)"
    (folder / "train.py").write_text(SCRIPT + ending)
    with start("-m", "lightcoco", "run", "train.py", cwd=folder) as job:
        try:
            assert job.stdout.readline().startswith("False") and job.stdout.readline() == "dropped\n"
            wait_until(lambda: not list(private_cache.rglob("result")))
        finally:
            job.kill()
