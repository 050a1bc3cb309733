"""The processes that share.py starts: the ranks of one contender, or one process that times reads."""

from __future__ import annotations

import json
import pickle
import random
import sys
import time
from contextlib import redirect_stdout
from typing import Any, Callable

import builders
import ranks
import torch

from lightcoco import share
from lightcoco._containers import FreshList

_READS, _ROUNDS = 500, 15


def opener(settings: dict[str, Any]) -> Callable[[], Any]:
    name, path, build = settings["contender"], settings["file"], builders.BUILDERS[settings["builder"]]
    if name == "empty":
        return lambda: ranks.Blank(settings["images"])
    if "pickled list" in name:
        return lambda: builders.Counted(ranks.in_shared_memory(lambda path: build(path).records, path))
    if name.startswith("share"):
        build = share(build, cache=True)  # so the contender that builds also pays for keeping the result
    return lambda: builders.Counted((dataset := build(path)).records, dataset)


def time_reads(kind: str, path: str) -> dict[str, float]:
    """The contenders take turns, and each counts its best round, so that a busy machine slows them alike."""
    with redirect_stdout(None):
        records = share(builders.BUILDERS[kind], cache=True)(path).records
    order, fresh = random.Random(0).sample(range(len(records)), _READS), FreshList(records)
    pickles = {index: pickle.dumps(fresh[index], -1) for index in order}
    readers = {"pickle.loads": (pickle.loads, list(pickles.values()))}
    readers.update({"fresh": (fresh.__getitem__, order), "edits kept": (records.__getitem__, order)})
    best = dict.fromkeys(readers, float("inf"))
    for _ in range(_ROUNDS):
        for name, (read, keys) in readers.items():
            started = time.process_time()
            for key in keys:
                read(key)
            best[name] = min(best[name], (time.process_time() - started) / _READS * 1e6)
    return best


if __name__ == "__main__":
    if sys.argv[1] == "reads":
        print(json.dumps(time_reads(*sys.argv[2:])))
    else:
        given = json.loads(sys.argv[1])
        torch.multiprocessing.spawn(ranks.run_rank, (given, opener), nprocs=given["ranks"])
