"""What the log says about memory is what the system saw."""

import re
import textwrap

import pytest
from helpers import cli, python

PRELUDE = """
import os
def heap(): return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) / 1024
def load(count=25_000): return [{"id": n, "points": [n + k / 7 for k in range(100)]} for n in range(count)]
"""
ONE_INDEX = """
import torch
from torch.utils.data import DataLoader, Dataset

class Part(Dataset):
    def __init__(self, ids): self.records = [INDEX[each] for each in ids]
    def __len__(self): return len(self.records)
    def __getitem__(self, index): return self.records[index]

before = heap()
INDEX = {each["id"]: each for each in load()}
loaded = heap() - before
train, validation = Part([n for n in INDEX if n % 10]), Part(range(0, len(INDEX), 10))
for dataset in (train, validation):
    next(iter(DataLoader(dataset, collate_fn=len)))
assert validation[1] is INDEX[10] and train[0] is INDEX[1]
print(loaded, heap() - before, heap(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def figure(pattern, log):
    (found,) = re.findall(pattern.replace("#", r"([\d,.]+)"), log)
    return float(found.replace(",", ""))


def test_two_datasets_on_one_index_give_the_heap_back_and_the_lines_say_how_much(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "a.py").write_text(PRELUDE + ONE_INDEX)
    result = cli("run", "a.py", cwd=tmp_path)
    (loaded, kept, heap, peak), log = map(float, result.stdout.split()), result.stderr
    assert kept < loaded / 8 and "stays on the heap" not in log
    assert figure("Part: # MiB of heap is now", log) == pytest.approx(loaded - kept, abs=10)
    assert figure("1 process peaked at about # MiB", log) == pytest.approx(peak / 1024, abs=5)
    assert figure("had # MiB on its heap at its first batch", log) == pytest.approx(heap, abs=10)
    assert figure("Moving took # s", log) > 0


def test_a_move_that_gives_up_counts_in_the_time_and_the_peak(tmp_path):
    pytest.importorskip("torch")
    script = ONE_INDEX[: ONE_INDEX.index("before =")].replace("[INDEX[each] for each in ids]", "ids[16:]")
    script += "def main(): data = load(); next(iter(DataLoader(Part(data), collate_fn=len)))\nmain()\n"
    (tmp_path / "a.py").write_text(f"{PRELUDE}{script}print(open('/proc/self/status').read())")
    result = cli("run", "a.py", cwd=tmp_path)
    assert "left Part alone" in result.stderr and figure("Moving took # s", result.stderr) > 0
    peak = figure(r"VmHWM:\s+# kB", result.stdout) / 1024
    assert figure("peaked at about # MiB", result.stderr) == pytest.approx(peak, abs=10)


HOLDERS = {
    "the attribute `roidbs` of a Reader": "class Reader: pass\nmade = Reader(); made.roidbs = load()",
    "the global `content` of __main__": "content = {'annotations': load()}",
    "the variable `mine` of the running function main()": (
        "import multiprocessing, numpy\n"
        "def main(): mine = load(); multiprocessing.get_context('fork').Process(target=int).start()\n"
        "main()"
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_data_that_no_torch_dataset_has_is_measured_and_its_holder_named(holder, tmp_path):
    (tmp_path / "a.py").write_text(PRELUDE + HOLDERS[holder])
    log = cli("run", "a.py", cwd=tmp_path).stderr
    assert f"in a list that {holder} holds" in log and "--share" in log and "nothing was served" not in log
    assert 70 <= figure("about # MiB stays on the heap", log) <= 120 and log.count("peaked at") == 1


JOINED = """
import itertools, multiprocessing
from detectron2.data import DatasetCatalog, DatasetFromList
from torch.utils.data import DataLoader

def with_source(names):
    lists = [DatasetCatalog.get(name) for name in names]
    for source, records in enumerate(lists):
        for record in records:
            record["source"] = source
    return list(itertools.chain.from_iterable(lists))

def rank(barrier):
    before, dataset = heap(), DatasetFromList(with_source("ab"), copy=False)
    next(iter(DataLoader(dataset, collate_fn=len)))
    dataset[5]["id"] = None
    os.write(1, f"{dataset[5]['id']} {dataset[-1]['source']} {heap() - before}\\n".encode())
    barrier.wait()

for name in "ab":
    DatasetCatalog.register(name, lambda: load(20_000))
context = multiprocessing.get_context("fork")
barrier = context.Barrier(2)
for process in [context.Process(target=rank, args=(barrier,)) for _ in range(2)]:
    process.start()
for process in multiprocessing.active_children():
    process.join()
"""


def test_lists_that_are_joined_are_written_once_and_the_last_rank_names_the_function_to_share(tmp_path):
    pytest.importorskip("detectron2")
    (tmp_path / "a.py").write_text(PRELUDE + JOINED)
    result = python("-m", "lightcoco", "run", "a.py", cwd=tmp_path)
    ranks = [line.split() for line in result.stdout.splitlines()]
    assert [each[:2] for each in ranks] == [["5", "1"]] * 2 and all(float(each[2]) < 30 for each in ranks)
    assert result.stderr.count("MiB file, shared by 2") == result.stderr.count("2 processes together peaked") == 1
    assert "--share __main__:with_source would build it once" in result.stderr


def test_no_share_is_advised_that_would_be_refused(tmp_path):
    pytest.importorskip("detectron2")
    nested = "def make():\n" + textwrap.indent(
        JOINED[JOINED.index("def with_source") : JOINED.index("def rank")], "    "
    )
    script = JOINED.replace("def rank", f"{nested}    return with_source\njoin = make()\ndel with_source\ndef rank")
    (tmp_path / "a.py").write_text(PRELUDE + script.replace('with_source("ab")', 'join("ab")'))
    log = cli("run", "a.py", cwd=tmp_path).stderr
    assert "MiB file, shared by 2" in log and "--share" not in log
