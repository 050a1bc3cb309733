"""RF-DETR's own training, as its README starts it, with a small model and no pretrained weights.

python rfdetr_script.py EPOCHS [CHECKPOINT]
"""

from __future__ import annotations

import sys

import torch
from rfdetr import RFDETRNano


def main(epochs: str, checkpoint: str | None = None) -> None:
    torch.manual_seed(1)
    sizes = {"resolution": 64, "positional_encoding_size": 4, "dec_layers": 1, "dim_feedforward": 32, "group_detr": 1}
    model = RFDETRNano(pretrain_weights=None, device="cpu", freeze_encoder=True, num_queries=12, num_select=10, **sizes)
    model.train(
        dataset_dir="datasets",
        output_dir="out",
        epochs=int(epochs),
        resume=checkpoint,
        checkpoint_interval=1,
        batch_size=2,
        num_workers=1,
        device="cpu",
        devices=2,
        strategy="ddp",
        seed=1,
        multi_scale=False,
        use_ema=False,
        tensorboard=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
