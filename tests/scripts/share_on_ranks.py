"""Ranks that share several things, and each write what they got: share_on_ranks.py LAUNCH FOLDER"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
import uuid
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np

from lightcoco import share

LAUNCH, FOLDER = sys.argv[1], Path(sys.argv[2])


class Data:
    def __init__(self, seconds=0, transform=None):
        if seconds:
            (FOLDER / "building").touch()
        time.sleep(seconds)
        self.builder, self.table = uuid.uuid4().hex, np.arange(10**6)
        self.records = [{"id": n, "tags": []} for n in range(3000)]
        if "torch" in sys.modules:
            self.tensor = sys.modules["torch"].arange(10**6)


def failure(builder):
    try:
        share(builder)()
    except Exception as error:
        return f"{error!r} {error.__cause__}"


def closure(value):
    return lambda: value


def in_worker(data, queue):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if line.endswith("/result\n")]
    arrays = [data.table, *([data.tensor.numpy()] if hasattr(data, "tensor") else [])]
    mapped = all(any(int(a, 16) <= each.ctypes.data < int(b, 16) for a, b in spans) for each in arrays)
    queue.put([data.records[5]["tags"], data.records[-1], int(data.table[7]), int(data.table[-1]), mapped])


def from_workers(data, methods):
    data.records[5]["tags"].append("edited")
    data.records.append("added")
    data.table[7] = -1
    for context in map(multiprocessing.get_context, methods):
        queue = context.SimpleQueue()
        worker = context.Process(target=in_worker, args=(data, queue))
        worker.start()
        worker.join()
        yield queue.get() if worker.exitcode == 0 else None
    assert ForkingPickler.loads(ForkingPickler.dumps(data.table[:9])).flags.owndata  # a batch is still a copy


def with_process_group(rank):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{FOLDER}/group", rank=rank, world_size=2)

    def total():
        value = torch.ones(1)
        dist.all_reduce(value)
        return int(value)

    found = {"after": share(os.getpid)(), "total": share(total)(), "rank": share(lambda: dist.get_rank())()}
    dist.barrier()
    dist.destroy_process_group()
    return found


def run(rank):
    data = share(Data)(float(os.environ.get("BUILD_SECONDS", 0)), transform=closure({"a", "b", "c"}))
    if LAUNCH == "lightning" and rank == 0:  # it runs the script again for the other ranks, and picks a port late
        os.environ.update(LOCAL_RANK="0", MASTER_PORT="1234", WORLD_SIZE="2")
        other = subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, "LOCAL_RANK": "1"})
    found = {"same": data.builder}
    if "WAIT_FOR" not in os.environ:  # else these are many jobs, which compare only that
        found["again"] = share(Data)().builder
        found["by_argument"] = share(Data)(transform=rank).builder
        found["by_closure"] = share(Data)(transform=closure(rank)).builder
        found["raised"] = failure(lambda: {}["missing"])
    if LAUNCH in ("torchrun", "torch-spawn"):
        found.update(with_process_group(rank))
    if rank == 0 and (methods := os.environ.get("WORKERS")):
        found["workers"] = list(from_workers(data, methods.split()))
    (FOLDER / f"{rank}.json").write_text(json.dumps(found))
    deadline = time.monotonic() + 200
    while len(list(FOLDER.glob("*.json"))) < int(os.environ.get("WAIT_FOR", 2)) and time.monotonic() < deadline:
        time.sleep(0.02)
    if LAUNCH == "lightning" and rank == 0:
        other.wait()


if __name__ == "__main__":
    if LAUNCH in ("torchrun", "torch-spawn"):
        import torch
    if LAUNCH == "torch-spawn":
        torch.multiprocessing.spawn(run, nprocs=2)
    elif LAUNCH == "fork":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(run, range(2), 1)
            pool.close()
            pool.join()
    else:
        os.environ.update(json.loads(os.environ.get("SET_LATER", "{}")))
        if os.environ.get("TITLE"):
            import setproctitle

            setproctitle.setproctitle("a title that is longer than the command" * 100)
        run(int(os.environ.get("LOCAL_RANK") or os.environ.get("TEST_RANK", 0)))
