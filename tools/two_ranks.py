"""Read one epoch of a store on two ranks with two workers each: python tools/two_ranks.py STORE"""

from __future__ import annotations

import sys
import tempfile

import torch
from torch.utils.data import DataLoader, DistributedSampler

import lightcoco


def read_epoch(rank: int, path: str, folder: str) -> None:
    torch.distributed.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    dataset = lightcoco.LightCocoDataset(path, image_root="images", filter_empty=True)
    loader = DataLoader(dataset, 8, sampler=DistributedSampler(dataset), num_workers=2, collate_fn=lightcoco.collate)
    counts = [len(record["annotations"]) for batch in loader for record in batch]
    sys.stdout.write(f"rank {rank} read {len(counts):,} of {len(dataset):,} images, with {sum(counts):,} annotations\n")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as rendezvous:
        torch.multiprocessing.spawn(read_epoch, (sys.argv[1], rendezvous), nprocs=2)
