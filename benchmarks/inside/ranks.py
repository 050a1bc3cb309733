"""The job of run.py and memory.py: real ranks on gloo, each with a DataLoader, for one shuffled epoch.

It imports lightcoco only where a holder uses it by name, so under `lightcoco run` it is an unedited script.
"""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, Callable

import baselines
import builders
import numpy as np
import probe
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

if baselines.HAS_DETECTRON2:
    import detectron2.data  # noqa: F401  (a training job has it, so the empty one has too)


class Records:
    def __init__(self, length: int, read: Callable[[int], Any]) -> None:
        self.length, self.read = length, read

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        return self.read(index)


class Counted:
    """Reads each record and lets it go. It keeps `owner` alive, as a script keeps the object that it built."""

    def __init__(self, records: Any, owner: Any = None) -> None:
        self.records, self.owner = records, owner

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"annotations": range(len(annotations_of(self.records[index])))}


def own_dataset(settings: dict[str, Any]) -> Callable[[], Any]:
    """For run.py. It does the imports, and returns the function that makes the dataset."""
    holder, path = settings["holder"], settings["file"]
    if settings["dataset"] == "mmdet":
        from mmdet.datasets import CocoDataset

        named = {"metainfo": {"classes": settings["classes"]}, "data_prefix": {"img": ""}}
        return lambda: Records(len(built := CocoDataset(ann_file=path, **named)), built.get_data_info)
    build = getattr(builders, settings["dataset"])
    if holder == "shared list":
        return lambda: Counted(in_shared_memory(lambda path: build(path).records, path))
    if holder == "share":
        build = import_module("lightcoco").share(build, cache=True)  # so building also pays for keeping the result
    return lambda: Counted((built := build(path)).records, built)


def formatted_dataset(settings: dict[str, Any]) -> Callable[[], Any]:
    """The same for memory.py."""
    holder, path, format = settings["holder"], settings["file"], settings["format"]
    if holder == "store":
        from lightcoco import LightCocoDataset

        options = {} if format == "lines" else {"format": format, "voc_size": baselines.VOC_SIZE}
        return lambda: LightCocoDataset(path, **options)
    if holder == "pycocotools":
        return lambda: baselines.Queried(baselines.COCO(path))
    if holder == "datasets":
        from datasets import Dataset

        return lambda: Dataset.from_json(path, cache_dir=os.path.join(os.environ["LIGHTCOCO_CACHE"], "datasets"))
    load = baselines.record_loader(format, settings["text_loader"])
    if holder == "shared list":
        return lambda: in_shared_memory(load, path)
    return lambda: load(path) if format == "lines" else baselines.packed(load(path))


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


def annotations_of(record: Any) -> Any:
    if isinstance(record, tuple):
        return record[0]
    if "annotations" in record:
        return record["annotations"]
    return record["instances"] if "instances" in record else record["grounding"]["regions"]


def count(records: list[Any]) -> tuple[int, int]:
    return len(records), sum(len(annotations_of(record)) for record in records)


def run_rank(rank: int, settings: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    os.register_at_fork(after_in_child=gc.freeze)  # lightcoco does this itself, so every contender gets it
    for module, name in settings["imports"].items():  # in the empty job too
        getattr(import_module(module), name)
    if settings["holder"] == "empty":
        make = partial(Records, settings["records"], lambda index: {"annotations": []})
    else:
        make = own_dataset(settings) if "dataset" in settings else formatted_dataset(settings)
    folder, workers = Path(os.environ["RESULTS_FOLDER"]), settings["workers"]
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=settings["ranks"])
    dist.barrier()

    started = time.perf_counter()
    with redirect_stdout(None):
        dataset = make()
    forked = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, 64, sampler=sampler, num_workers=workers, collate_fn=count, **forked)
    batches = iter(loader)
    counts, first = [next(batches)], time.perf_counter()
    counts += batches
    records, annotations = map(sum, zip(*counts))
    figures = {"first_batch": first - started, "epoch": time.perf_counter() - first}
    figures.update(records=records, annotations=annotations, pid=os.getpid(), peak=probe.memory("VmHWM"))

    (folder / str(rank)).write_text(json.dumps(figures))
    (folder / str(rank)).rename(folder / f"{rank}.json")
    while not (folder / "measured").exists():  # the steady reading needs the rank and its workers alive
        time.sleep(0.05)
    dist.destroy_process_group()


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    torch.multiprocessing.spawn(run_rank, (given,), nprocs=given["ranks"])
