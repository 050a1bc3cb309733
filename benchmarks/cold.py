"""A shuffled epoch that starts with nothing in the page cache, under each `madvise` hint.

python benchmarks/cold.py train.json
"""

from __future__ import annotations

import argparse
import gc
import mmap
import os
import random
import time
from pathlib import Path

import psutil
from common import MIB, print_table, spread

import lightcoco
from lightcoco._base.memory import libc

ADVICE = {"No hint, as shipped": None, "MADV_RANDOM": mmap.MADV_RANDOM}
FIRST = 1000


def evict(store: Path) -> None:
    gc.collect()  # pages that are still mapped stay
    for path in filter(Path.is_file, store.rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def epoch(store: Path, advice: int | None, records: int) -> list[float]:
    """Seconds and MiB from disk: after the first records, and after all."""
    evict(store)
    process, figures = psutil.Process(), []
    read, started = process.io_counters().read_bytes, time.perf_counter()
    dataset = lightcoco.LightCocoDataset(store, format="coco")
    for block in dataset._store.blocks if advice is not None else ():
        libc.madvise(block.records.file.mapping.address, block.records.file.mapping.size, advice)
    order = random.Random(0).sample(range(len(dataset)), min(records, len(dataset)))
    for part in (order[:FIRST], order[FIRST:]):
        for index in part:
            dataset[index]
        figures += [time.perf_counter() - started, (process.io_counters().read_bytes - read) / MIB]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--records", type=int, default=10**9, help="stop the epoch after this many")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    store = lightcoco.LightCocoDataset(options.file, format="coco").path
    turns = [[epoch(store, advice, options.records) for advice in ADVICE.values()] for _ in range(options.repeats)]
    rows = [[name, *map(spread, zip(*runs))] for name, runs in zip(ADVICE, zip(*turns))]
    print_table(["", f"First {FIRST:,} records (s)", "Read (MiB)", "Epoch (s)", "Read (MiB)"], rows)


if __name__ == "__main__":
    main()
