"""read_on_ranks.py FILE OUT RANKS: spawned gloo ranks with two workers each read one epoch, and save what they saw."""

import json
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

import lightcoco


def read(rank, ranks):
    out = Path(sys.argv[2])
    torch.distributed.init_process_group("gloo", init_method=f"file://{out}/rendezvous", rank=rank, world_size=ranks)
    dataset = lightcoco.LightCocoDataset(sys.argv[1], format="coco")
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))[rank::ranks].tolist()
    loader = DataLoader(
        dataset, 8, sampler=order, num_workers=2, collate_fn=lightcoco.collate, multiprocessing_context="fork"
    )
    seen = {"store": str(dataset.path), "records": [record for batch in loader for record in batch]}
    (out / f"rank{rank}.json").write_text(json.dumps(seen))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(read, (int(sys.argv[3]),), nprocs=int(sys.argv[3]))
