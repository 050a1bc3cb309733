"""Ranks that note when they build, in each of the scenes that SCENES names. It knows nothing of lightcoco.

With SLURM_PROCID it is one rank of RANKS. Otherwise it forks them all, which saves importing torch in each.
"""

import datetime
import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

SCENES, RANKS = os.environ["SCENES"].split(), int(os.environ["RANKS"])
SECONDS = float(os.environ.get("SECONDS_OF_WORK", 1.5))


def wait_for_all(name, rank):
    Path(f"{name}-{rank}").touch()
    while len(list(Path().glob(f"{name}-?"))) < RANKS:
        time.sleep(0.02)


class Data(Dataset):
    def __init__(self, scene, rank):
        if scene == "barrier_first":
            dist.barrier()
        elif scene == "files":
            wait_for_all("inside", rank)
        started = time.time()
        self.records = [{"points": [n + k / 7 for k in range(50)]} for n in range(12_000)]
        if scene == "dies" and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        while scene in ("plain", "rank_0_first") and time.time() < started + SECONDS:
            sum(range(1000))
        Path(f"built-{scene}-{rank}.json").write_text(json.dumps([started, time.time()]))
        if scene == "broadcast_last":
            dist.broadcast(torch.ones(1), 0)

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return self.records[index]


def play(scene, rank, impatient):
    wait_for_all(f"ready-{scene}", rank)
    if scene == "rank_0_first" and rank:
        dist.barrier()
    # Each scene has a builder of its own, whose size is not known yet.
    data = (Data if scene in ("plain", "dies") else type(scene, (Data,), {}))(scene, rank)
    if scene == "rank_0_first" and not rank:
        dist.barrier()
    if impatient:
        dist.barrier(impatient)
    next(iter(DataLoader(data, collate_fn=len)))
    os.write(1, f"{len(data)} {data[777]['points'][3]} {type(data.records) is list}\n".encode())


def run(rank):
    if SCENES == ["dies"]:
        return play("dies", rank, None)
    dist.init_process_group("gloo", f"file://{Path('group').absolute()}", rank=rank, world_size=RANKS)
    # Shorter than a build, so a rank that goes ahead of one that lightcoco has delayed times out.
    impatient = dist.new_group(timeout=datetime.timedelta(seconds=float(os.environ.get("TIMEOUT", 100))))
    for scene in SCENES:
        play(scene, rank, impatient)
    dist.barrier()
    dist.destroy_process_group()


if "SLURM_PROCID" in os.environ:
    run(int(os.environ["SLURM_PROCID"]))
else:
    ranks = [multiprocessing.get_context("fork").Process(target=run, args=(rank,)) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
