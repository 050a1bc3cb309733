"""A tiny YOLOX experiment."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
from yolox.data import InfiniteSampler
from yolox.exp import Exp as BaseExp

sys.modules["yolox.layers"] = None  # evaluate with pycocotools, and compile nothing
if samples := int(os.environ.get("TRAININGS_EPOCH_SAMPLES", 0)):
    InfiniteSampler.__len__ = lambda self: samples


class Exp(BaseExp):
    def __init__(self) -> None:
        super().__init__()
        self.exp_name, self.output_dir, self.data_dir = "tiny", "out", "datasets/coco"
        self.depth, self.width = 0.33, 0.125
        self.input_size = self.test_size = (128, 128)
        self.seed, self.data_num_workers = 1, 1
        self.warmup_epochs, self.eval_interval = 0, 1
        self.no_aug_epochs = -1  # with 0, the last epoch would have no mosaic
        self.test_conf = 1e-6

    def get_data_loader(self, *args: Any, **kwargs: Any) -> Any:
        np.random.seed(self.seed)
        loader = super().get_data_loader(*args, **kwargs)
        loader.worker_init_fn = None  # YOLOX's own seeds each worker from a UUID
        return loader
