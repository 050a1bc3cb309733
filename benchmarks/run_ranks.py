"""The scripts that run.py starts, with and without `lightcoco run`. They know nothing of lightcoco."""

from __future__ import annotations

import json
import sys
import time
from typing import Any, Callable

import builders
import ranks
import torch
from torch.utils.data import Dataset


class Instances:
    """Reads each record of an mmdet dataset, as its pipeline would be given it."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"annotations": self.dataset.get_data_info(index)["instances"]}


def opener(settings: dict[str, Any]) -> Callable[[], Any]:
    if settings["mmdet"]:
        from mmdet.datasets import CocoDataset  # in the empty run too
    if settings["contender"] == "empty":
        return lambda: ranks.Blank(settings["images"])
    if settings["mmdet"]:
        named = {"metainfo": {"classes": settings["classes"]}, "data_prefix": {"img": ""}}
        return lambda: Instances(CocoDataset(ann_file=settings["file"], **named))
    build = getattr(builders, settings["dataset"])
    return lambda: builders.Counted((dataset := build(settings["file"])).records, dataset)


class Small(Dataset):
    def __init__(self) -> None:
        self.records = [{"id": number} for number in range(10)]


def time_small() -> list[float]:
    """Milliseconds for each of many small datasets, in order."""
    times = []
    for _ in range(1000):
        started = time.perf_counter()
        Small()
        times.append((time.perf_counter() - started) * 1e3)
    return times


if __name__ == "__main__":
    if sys.argv[1] == "small":
        print(json.dumps(time_small()))
    else:
        given = json.loads(sys.argv[1])
        torch.multiprocessing.spawn(ranks.run_rank, (given, opener), nprocs=given["ranks"])
