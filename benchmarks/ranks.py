"""One contender of memory.py: real ranks on gloo, each with a DataLoader, for one shuffled epoch."""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from contextlib import redirect_stdout
from multiprocessing.reduction import ForkingPickler
from typing import Any, Callable

import baselines
import handover
import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

if baselines.HAS_DETECTRON2:
    import detectron2.data  # noqa: F401  (a training job has it, so the empty run has too)


class Blank:
    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"annotations": []}


def opener(settings: dict[str, Any]) -> Callable[[], Any]:
    """Import what the contender needs, and return the function that makes its dataset."""
    name, path = settings["contender"], settings["file"]
    if name == "empty":
        return lambda: Blank(settings["images"])
    if name.startswith("lightcoco"):
        from lightcoco import LightCocoDataset

        return lambda: LightCocoDataset(path, format=settings["format"], voc_size=baselines.VOC_SIZE)
    if name == "pycocotools":
        return lambda: baselines.Queried(baselines.COCO(path))
    load = baselines.record_loader(settings["format"], settings["text_loader"])
    return (lambda: in_shared_memory(load, path)) if name == "shared list" else lambda: baselines.packed(load(path))


def in_shared_memory(load: Callable[[str], list[Any]], path: str) -> baselines.PackedList:
    """Rank 0 builds the list; the others wait for a handle to its shared memory."""
    handles: list[Any] = [None] * dist.get_world_size()
    if dist.get_rank() == 0:
        built = baselines.PackedList.of(load(path))
        tensors = [torch.from_numpy(np.array(array)).share_memory_() for array in (built.data, built.ends)]
        handles = [None, *(bytes(ForkingPickler.dumps(tensors)) for _ in handles[1:])]
    dist.broadcast_object_list(handles)
    if dist.get_rank():
        tensors = ForkingPickler.loads(handles[dist.get_rank()])
    return baselines.PackedList(*(tensor.numpy() for tensor in tensors))


def count(records: list[Any]) -> tuple[int, int]:
    return len(records), sum(len(record["annotations"]) for record in records)


def run_rank(rank: int, settings: dict[str, Any], opener: Callable[..., Callable[[], Any]] = opener) -> None:
    torch.set_num_threads(1)
    os.register_at_fork(after_in_child=gc.freeze)  # lightcoco does this itself, so every contender gets it
    make = opener(settings)
    dist.init_process_group("gloo", f"file://{handover.folder()}/rendezvous", rank=rank, world_size=settings["ranks"])
    dist.barrier()
    started = time.perf_counter()
    with redirect_stdout(None):
        dataset = make()
    workers = settings["workers"]
    forked = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    loader = DataLoader(
        dataset, 64, sampler=DistributedSampler(dataset), num_workers=workers, collate_fn=count, **forked
    )
    batches = iter(loader)
    counts, first = [next(batches)], time.perf_counter()
    counts += batches
    records, annotations = map(sum, zip(*counts))
    epoch = time.perf_counter() - first
    handover.hand_in(rank, first_batch=first - started, epoch=epoch, records=records, annotations=annotations)
    dist.destroy_process_group()


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    torch.multiprocessing.spawn(run_rank, (given,), nprocs=given["ranks"])
