"""Show that descriptors, mappings and child processes stay flat under `ulimit -n 256`.

python -m tools.soak --rounds 400 --shards 2000 --strategy file_descriptor
"""

from __future__ import annotations

import argparse
import gc
import resource
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from torch.utils.data import DataLoader

import lightcoco
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.file import Source
from lightcoco._places.lookup import ensure_store
from tools.generate import generate

LIMIT = 256


class Usage(NamedTuple):
    descriptors: int
    store_mappings: int
    mappings: int
    children: int


def usage() -> Usage:
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":  # a DataLoader leaves these to close its pipes after it has ended
            thread.join(20)
    process, maps = psutil.Process(), Path("/proc/self/maps").read_text()
    return Usage(process.num_fds(), maps.count(".lightcoco/"), maps.count("\n"), len(process.children(recursive=True)))


def to_tensors(record: dict[str, Any]) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    fields = ("bbox", "area", "category_id")
    return torch.zeros(3, 4, 4), {key: torch.tensor([each[key] for each in record["annotations"]]) for key in fields}


def epoch(path: Path, collate: Any = lightcoco.collate) -> list[Any]:
    dataset = lightcoco.LightCocoDataset(path, format="coco", transform=to_tensors)
    return list(DataLoader(dataset, 8, num_workers=2, collate_fn=collate, timeout=20, multiprocessing_context="fork"))


def check_rounds(path: Path, rounds: int) -> None:
    for _ in range(3):
        epoch(path)
    before = usage()
    for _ in range(rounds):
        epoch(path)
    after = usage()
    print(f"{rounds} rounds: {before} -> {after}")
    assert after._replace(mappings=0) == before._replace(mappings=0)
    assert after.mappings - before.mappings < 10  # the allocator may add an arena


def check_copies(path: Path) -> None:
    before = usage()
    datasets = [lightcoco.LightCocoDataset(path, filter_empty=True) for _ in range(96)]
    assert all(dataset[0] == datasets[0][0] for dataset in datasets)
    print(f"96 datasets: {usage()}")
    assert usage().descriptors == before.descriptors


def check_shards(path: Path, shards: int) -> None:
    """With these sizes, every image gets a shard of its own."""
    store = ensure_store(Source(path), None, ConvertOptions(sizes=Sizes(1 << 13, 1, 1))).store
    assert len(store.contents.shards) == shards
    before, kept = usage(), epoch(path)
    assert sum(len(targets) for _, targets in kept) == store.images.count
    print(f"{len(store.contents.shards)} shards, every sample kept: {usage()}")
    assert usage().descriptors == before.descriptors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=400)
    parser.add_argument("--shards", type=int, default=2000)
    parser.add_argument("--strategy", choices=("file_descriptor", "file_system"), default="file_descriptor")
    parser.add_argument(
        "--without-collate", action="store_true", help="keep per-sample tensors, which is meant to fail"
    )
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
    torch.multiprocessing.set_sharing_strategy(options.strategy)
    with tempfile.TemporaryDirectory() as folder:
        small = generate("coco", Path(folder, "small.json"), images=16)
        large = generate("coco", Path(folder, "large.json"), images=options.shards)
        if options.without_collate:
            epoch(large, list)
        check_rounds(small, options.rounds)
        check_copies(small)
        check_shards(large, options.shards)


if __name__ == "__main__":
    main()
