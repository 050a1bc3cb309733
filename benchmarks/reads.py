"""reads.py STORE [ZSTD_STORE]: microseconds for one random record, beside unpickling the same record.

The readers take turns on the same indices, so that the machine's drift cancels in their ratios.
"""

from __future__ import annotations

import json
import pickle
import random
import sys
import time
from statistics import median
from typing import Any, Callable

import baselines
import psutil

from lightcoco import LightCocoDataset
from lightcoco._tools.watch.sampler import sample_process

_SAMPLED, _TURN = 10_000, 500


def opening(store: str) -> dict[str, float]:
    """Time to the first record, and the private memory that opening and reading widely adds."""
    before, started = sample_process(psutil.Process()).anonymous, time.perf_counter()
    dataset = LightCocoDataset(store)
    dataset[0]
    seconds = time.perf_counter() - started
    for index in range(0, len(dataset), max(len(dataset) // _SAMPLED, 1)):
        dataset[index]
    return {"open_ms": seconds * 1e3, "private_mib": (sample_process(psutil.Process()).anonymous - before) / 2**20}


def readers(store: str, compressed: str | None) -> dict[str, Callable[[int], Any]]:
    """Each takes a number below _SAMPLED, and reads the record that it stands for."""

    def lazily(dataset: Any, read: Any = None) -> Callable[[int], Any]:
        indices, read = random.Random(0).choices(range(len(dataset)), k=_SAMPLED), read or dataset.__getitem__
        return lambda number: read(indices[number])

    def unpickling(read: Callable[[int], Any]) -> Callable[[int], Any]:
        """In another order than they were made in, as the lazy reads are."""
        pickles = random.Random(1).sample([pickle.dumps(read(number), -1) for number in range(_SAMPLED)], _SAMPLED)
        return lambda number: pickle.loads(pickles[number])

    plain = LightCocoDataset(store, format="coco")
    found = {
        "coco": lazily(plain),
        "detectron2": lazily(LightCocoDataset(store)),
        "standard keys": lazily(LightCocoDataset(store, extra_annotation_keys=[])),
    }
    if "bezier_pts" in plain._store.annotations.fields:
        found["deepsolo"] = lazily(LightCocoDataset(store, format="deepsolo", voc_size=baselines.VOC_SIZE))
    found.update({f"{name}, pickle.loads": unpickling(read) for name, read in found.items()})
    found["arrays"] = lazily(plain, plain.arrays)
    if compressed:
        found["coco, zstd"] = lazily(LightCocoDataset(compressed, format="coco"))
    return found


def measure(store: str, compressed: str | None = None) -> dict[str, float]:
    if baselines.HAS_DETECTRON2:
        import detectron2.data  # noqa: F401  (not part of opening)
    opened, found = opening(store), readers(store, compressed)
    turns: dict[str, list[float]] = {name: [] for name in found}
    for low in [*range(0, _SAMPLED, _TURN)] * 2:  # the first round maps the pages
        for name, read in found.items():
            started = time.perf_counter()
            for number in range(low, low + _TURN):
                read(number)
            turns[name].append((time.perf_counter() - started) / _TURN * 1e6)
    return {**opened, **{name: median(times[len(times) // 2 :]) for name, times in turns.items()}}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
