"""With no option, `lightcoco run` moves the data that each rank has built, and changes nothing that the script sees."""

import re
from importlib.util import find_spec

import pytest
from helpers import ROOT, cli, free_port, load, python, start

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
import glob, json, os, sys, time
from torch.utils.data import DataLoader, Dataset

def is_real(dataset):
    next(iter(DataLoader(dataset, collate_fn=len)))
    return type(dataset.records) is list

def heap():
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])

class Base(Dataset):
    def __len__(self): return len(self.records)
    def __getitem__(self, index): return self.records[index]

class Lines(Base):
    def __init__(self, file="lines.jsonl"):
        self.records = [{"points": [n + 1 for n in json.loads(line)["points"]]} for line in open(file)]
        self.scattered = [each["points"][0] for each in self.records[::40]]

before = heap()
made = Lines()
next(iter(DataLoader(made, collate_fn=len)))
print(type(made.records) is list, heap() - before, sum(made.scattered), flush=True)
time.sleep(float(os.environ.get("SLEEP", 0)))
"""
DEFINITIONS = SCRIPT[: SCRIPT.index("before =")]
LINE = '{"points": [' + ", ".join(f"{n}.5" for n in range(100)) + "]}\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "lines.jsonl").write_text(LINE * 6000)  # just enough to be moved
    return tmp_path


def test_the_heap_really_goes_back_though_small_lists_lie_scattered_in_it(folder):
    (folder / "lines.jsonl").write_text(LINE * 25_000)
    plain = python("train.py", cwd=folder).stdout.split()
    result = cli("run", "train.py", cwd=folder)
    ours, reported = result.stdout.split(), int(re.search(r"Lines: (\d+) MiB of heap", result.stderr)[1])
    assert (ours[0], ours[2]) == ("False", plain[2]) and int(ours[1]) < int(plain[1]) / 10
    assert abs(reported - int(plain[1]) / 1024) < 15


LEFT = """
import dataclasses

class Named(Lines): pass
class Parent(Lines): pass
class Child(Parent): pass
class InFunction(Lines): pass
class OfFile(Lines): pass

@dataclasses.dataclass
class Declared(Base):
    def __post_init__(self): self.records = list(map(json.loads, open("left.jsonl")))

def make(): return InFunction()

datasets = [Named(), Child(), make(), OfFile("left.jsonl"), Declared(), Lines()]
print(list(map(is_real, datasets)))
"""


def test_leave_takes_a_class_a_base_a_function_or_a_file(folder):
    (folder / "train.py").write_text(DEFINITIONS + LEFT)
    (folder / "left.jsonl").write_text(LINE * 6000)
    names = ["Named", "__main__:Parent", "make", "left.jsonl"]
    result = cli("run", *(f"--leave={name}" for name in names), "train.py", cwd=folder)
    assert result.stdout == f"{[True] * 5 + [False]}\n" and "no effect" not in result.stderr
    assert re.findall(r"left (\w+) alone", result.stderr) == ["Named", "Child", "InFunction", "OfFile", "Declared"]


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


FAULTS = """
import resource
for fault, cache in zip(["NotAFolder", "NotPrivate", "Full"], sys.argv[1:]):
    os.environ["LIGHTCOCO_CACHE"] = cache
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6 if fault == "Full" else -1, -1))
    print(is_real(type(fault, (Lines,), {})()))
"""


def test_a_cache_directory_that_cannot_be_used_leaves_the_data_alone(folder):
    (folder / "train.py").write_text(DEFINITIONS + FAULTS)
    (folder / "open" / folders.top_name()).mkdir(mode=0o777, parents=True)
    result = cli("run", "train.py", "train.py/cache", "open", "full", cwd=folder)
    left = re.findall(r"left (\w+) alone: it cannot be written.*LIGHTCOCO_CACHE", result.stderr)
    assert result.stdout.split() == ["True"] * 3 and left == ["NotAFolder", "NotPrivate", "Full"]
    assert not list(folder.rglob("result"))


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


LIFETIME = """
import gc
def files(): return len(glob.glob(os.environ["LIGHTCOCO_CACHE"] + "/**/result", recursive=True))

made = Lines()
print(is_real(made), files())
del made
gc.collect()
print(files())
loader = DataLoader(Lines(), collate_fn=len, num_workers=1, persistent_workers=True, multiprocessing_context="fork")
next(iter(loader))
print(files())
"""


def test_a_file_goes_when_its_last_user_drops_it_or_ends_though_workers_last_until_exit(folder, private_cache):
    (folder / "train.py").write_text(DEFINITIONS + LIFETIME)
    assert cli("run", "train.py", cwd=folder).stdout.split() == ["False", "1", "0", "1"]
    assert not list(private_cache.rglob("result"))


UNEVEN = """
import multiprocessing

class Late(Lines):
    def __init__(self, number, holder):
        super().__init__()
        self.records[0]["dataset"] = number
        if holder is not None:
            holder.append((self.records,))  # a tuple keeps it from being moved

def rank(number, barrier):
    # Each rank moves each dataset at another point: after its builder, at its DataLoader, or at its first batch.
    for dataset, points in enumerate([(0, 2), (1, 0), (2, 1)]):
        holder = []
        made = Late(dataset, holder if points[number] else None)
        if points[number] == 1:
            holder.clear()
        loader = DataLoader(made, collate_fn=len)
        holder.clear()
        barrier.wait()
        next(iter(loader))
        assert type(made.records) is not list

context = multiprocessing.get_context("fork")
barrier = context.Barrier(2)
for process in [context.Process(target=rank, args=(number, barrier)) for number in range(2)]:
    process.start()
for process in multiprocessing.active_children():
    process.join()
"""


def test_a_dataset_has_one_line_though_the_ranks_move_it_at_different_points(folder):
    (folder / "train.py").write_text(DEFINITIONS + UNEVEN)
    log = cli("run", "train.py", cwd=folder).stderr
    assert re.findall(r"Late: .*, (.*)", log) == ["shared by 2 processes"] * 3
