"""The readers of reads.py. Each takes turns with its baseline, so that a machine's drift cancels in their ratio."""

from __future__ import annotations

import ctypes
import gc
import mmap
import os
import pickle
import random
import time
from pathlib import Path
from statistics import median
from typing import Any, Callable, Sequence

import baselines
import builders
import probe
import psutil
import pyarrow as pa

from lightcoco import LightCocoDataset, share

FORMATS: dict[str, dict[str, Any]] = {
    "detectron2": {},
    "standard": {"extra_annotation_keys": []},
    "deepsolo": {"format": "deepsolo", "voc_size": baselines.VOC_SIZE},
}
_TURN = 500


def _microseconds(read: Callable[[Any], Any], keys: Sequence[Any], clock: Callable[[], float]) -> float:
    started = clock()
    for key in keys:
        read(key)
    return (clock() - started) / len(keys) * 1e6


def stored(store: str, *rows: str) -> dict[str, dict[str, float]]:
    return {row: _stored(store, row) for row in rows}


def _stored(store: str, row: str) -> dict[str, float]:
    """The median turn over 10,000 random records, whose pages are mapped already."""
    dataset = LightCocoDataset(store, **FORMATS.get(row, {"format": "coco"}))
    read = dataset.arrays if row == "arrays" else dataset.__getitem__
    indices = random.Random(0).choices(range(len(dataset)), k=10_000)
    pickles = [pickle.dumps(read(index), -1) for index in indices]
    random.Random(1).shuffle(pickles)  # so that they too are not read in the order of their addresses
    ours, theirs = [], []
    for low in range(0, len(indices), _TURN):
        ours.append(_microseconds(read, indices[low : low + _TURN], time.perf_counter))
        theirs.append(_microseconds(pickle.loads, pickles[low : low + _TURN], time.perf_counter))
    return {"read": median(ours)} if row == "arrays" else {"read": median(ours), "baseline": median(theirs)}


def moved(path: str, dataset: str, *rows: str) -> dict[str, dict[str, float]]:
    """The best of 15 turns over the same records."""
    from lightcoco._containers import FreshList  # what detectron2's DatasetFromList is given

    records = share(getattr(builders, dataset), cache=True)(path).records
    lists = {"kept": records, "fresh": FreshList(records)}
    indices = random.Random(0).choices(range(len(records)), k=_TURN)
    pickles = [pickle.dumps(lists["fresh"][index], -1) for index in indices]
    ours: dict[str, list[float]] = {row: [] for row in rows}
    theirs = []
    for _ in range(15):
        for row in rows:
            ours[row].append(_microseconds(lists[row].__getitem__, indices, time.process_time))
        theirs.append(_microseconds(pickle.loads, pickles, time.process_time))
    return {row: {"read": min(ours[row]), "baseline": min(theirs)} for row in rows}


def query(path: str) -> dict[str, float]:
    """The best of 7 turns. Each asks for other images, as an epoch does."""

    def asking(coco: Any) -> Callable[[int], Any]:
        return lambda id: coco.loadAnns(coco.getAnnIds(imgIds=id))

    real, mapped = baselines.COCO(path), share(lambda: baselines.COCO(path))()
    gc.freeze()  # or the collector's walks over the real object would be charged to the other
    draw, ours, theirs = random.Random(0), [], []
    for _ in range(7):
        ids = draw.choices(real.getImgIds(), k=2000)
        ours.append(_microseconds(asking(mapped), ids, time.process_time))
        theirs.append(_microseconds(asking(real), ids, time.process_time))
    if list(map(asking(mapped), ids)) != list(map(asking(real), ids)):
        raise SystemExit("The moved COCO object gave other annotations.")
    return {"read": min(ours), "baseline": min(theirs)}


def _turn_off_read_ahead() -> list[Any]:
    """In every file that pyarrow maps from now on. Returns the list that their names are added to."""
    memory_map, madvise, names = pa.memory_map, ctypes.CDLL(None).madvise, []

    def advised(name: Any) -> Any:
        file = memory_map(name)
        pages = file.read_buffer()
        madvise(ctypes.c_void_p(pages.address), ctypes.c_size_t(pages.size), mmap.MADV_RANDOM)
        file.seek(0)
        names.append(name)
        return file

    pa.memory_map = advised
    return names


def cold(store: str, how: str) -> dict[str, float]:
    """A shuffled epoch, after the store's pages have been dropped from the page cache."""
    advised = _turn_off_read_ahead() if how == "cold-random" else None
    for path in filter(Path.is_file, Path(store).rglob("*")):
        with open(path, "rb") as file:
            os.fsync(file.fileno())  # pages that are not yet written would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    process = psutil.Process()
    before, started = process.io_counters().read_bytes, time.perf_counter()
    dataset = LightCocoDataset(store, format="coco")
    order = random.Random(0).sample(range(len(dataset)), len(dataset))
    for index in order[:1000]:
        dataset[index]
    figures = {"first": time.perf_counter() - started, "fetched": (process.io_counters().read_bytes - before) / 2**20}
    for index in order[1000:]:
        dataset[index]
    if advised == []:
        raise SystemExit("The store was not mapped by pyarrow.memory_map, so MADV_RANDOM was not tried.")
    return {**figures, "epoch": time.perf_counter() - started}


if __name__ == "__main__":
    probe.answer(globals())
