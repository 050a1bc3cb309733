"""One of several separately started ranks. It notes when it builds: taking_turns.py SCENE RANKS"""

import datetime
import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

SCENE, RANKS, RANK = sys.argv[1], int(sys.argv[2]), int(os.environ["SLURM_PROCID"])
SECONDS = float(os.environ.get("SECONDS_OF_WORK", 1.5))


def load():
    started = time.time()
    records = [{"points": [n + k / 7 for k in range(50)]} for n in range(20_000)]
    if os.environ.get("DIES") and not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    while time.time() < started + SECONDS:
        sum(range(1000))
    Path(f"built-{RANK}.json").write_text(json.dumps([started, time.time()]))
    return records


def wait_for_all(name):
    Path(f"{name}-{RANK}").touch()
    while len(list(Path().glob(f"{name}-?"))) < RANKS:
        time.sleep(0.02)


class Data(Dataset):
    def __init__(self):
        if SCENE == "barrier first":
            dist.barrier()
        elif SCENE == "files":
            wait_for_all("inside")
        self.records = load()
        if SCENE == "broadcast last":
            dist.broadcast(torch.ones(1), 0)

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return self.records[index]


if not os.environ.get("DIES"):
    dist.init_process_group("gloo", f"file://{Path('group').absolute()}", rank=RANK, world_size=RANKS)
    # Shorter than a build, so a rank that goes ahead of one that lightcoco has delayed times out.
    impatient = dist.new_group(timeout=datetime.timedelta(seconds=float(os.environ.get("TIMEOUT", 100))))
wait_for_all("ready")
if SCENE == "rank 0 first" and RANK:
    dist.barrier()
data = Data()
if SCENE == "rank 0 first" and not RANK:
    dist.barrier()
if not os.environ.get("DIES"):
    dist.barrier(impatient)
next(iter(DataLoader(data, collate_fn=len)))
print(len(data), data[777]["points"][3], type(data.records) is list)
if not os.environ.get("DIES"):
    dist.barrier()
    dist.destroy_process_group()
