"""One rank of data.py: builds a project's own training loader, and records its heap and its first batches.

Each stack's function does the imports, and returns what builds the loader, so that the heap between them is the data's.
"""

from __future__ import annotations

import hashlib
import multiprocessing
import random
import sys
from itertools import islice
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Iterator, Mapping

import numpy as np
import probes
import torch
from torch.utils.data import DataLoader, DistributedSampler

Builder = Callable[[], Any]

BATCHES = 8
_PICTURES, _ANNOTATIONS = "datasets/coco/train2017", "datasets/coco/annotations/instances_train2017.json"


def torchvision(checkout: Path) -> Builder:
    import pycocotools.coco  # noqa: F401
    from torchvision.datasets import CocoDetection
    from torchvision.transforms import PILToTensor

    def build() -> Any:
        dataset = CocoDetection(_PICTURES, _ANNOTATIONS, PILToTensor())
        return DataLoader(dataset, 2, sampler=DistributedSampler(dataset), num_workers=1, collate_fn=list)

    return build


def yolox(checkout: Path) -> Builder:
    import yolox.utils.dist
    from yolox_exp import Exp

    yolox.utils.dist._LOCAL_PROCESS_GROUP = torch.distributed.group.WORLD  # as its launcher does
    experiment = Exp()
    return lambda: experiment.get_data_loader(batch_size=4, is_distributed=True)


def dfine(checkout: Path) -> Builder:
    sys.modules["calflops"] = SimpleNamespace(calculate_flops=None)  # only profiles models, and needs transformers
    from src.core import YAMLConfig
    from src.misc import dist_utils

    dataset = {"img_folder": _PICTURES, "ann_file": _ANNOTATIONS}
    config = YAMLConfig(
        str(checkout / "configs/dfine/dfine_hgnetv2_n_coco.yml"),
        remap_mscoco_category=False,
        train_dataloader={"dataset": dataset, "total_batch_size": 4, "num_workers": 1},
    )
    return lambda: dist_utils.warp_loader(config.train_dataloader, shuffle=True)


def detic(checkout: Path) -> Builder:
    sys.modules["detic"] = package = ModuleType("detic")  # its own __init__ imports the models, which need CenterNet2
    package.__path__ = [str(checkout / "detic")]
    import detic.data.datasets.lvis_v1  # noqa: F401 (registers the datasets)
    import lvis  # noqa: F401
    from detectron2.config import get_cfg
    from detic.config import add_detic_config
    from detic.data.custom_dataset_dataloader import build_custom_train_loader

    config = get_cfg()
    add_detic_config(config)
    settings = """DATASETS.TRAIN ("lvis_v1_train_norare","lvis_v1_train+coco")  MODEL.MASK_ON True
    SOLVER.IMS_PER_BATCH 4  INPUT.MIN_SIZE_TRAIN (96,128)  DATALOADER.SAMPLER_TRAIN MultiDatasetSampler
    DATALOADER.MULTI_DATASET_GROUPING True  DATALOADER.USE_RFS [True,False]  DATALOADER.NUM_WORKERS 1"""
    config.merge_from_list(settings.split())
    return lambda: build_custom_train_loader(config)


def mmdet(checkout: Path) -> Builder:
    from mmdet.utils import register_all_modules
    from mmengine import Config
    from mmengine.runner import Runner

    register_all_modules()
    config = Config.fromfile(Path(__file__).with_name("mmdet_config.py"))
    return lambda: Runner.build_dataloader(config.train_dataloader, seed=1)


def ultralytics(checkout: Path | None = None) -> Builder:
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    data, config = check_det_dataset("datasets/data.yaml"), get_cfg(overrides={"imgsz": 64, "mosaic": 1.0})
    return lambda: build_dataloader(build_yolo_dataset(config, data["train"], 16, data), 16, workers=1, device="cpu")


def contents(value: Any) -> Iterator[bytes]:
    """All that a batch holds, with its types."""
    yield type(value).__name__.encode()
    if isinstance(value, (torch.Tensor, np.ndarray)):
        array = np.asarray(value)
        yield f"{array.dtype} {array.shape}".encode() + array.tobytes()
    elif isinstance(value, (Mapping, list, tuple, set)):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from contents(item)
        yield b"end"
    elif hasattr(value, "__dict__"):
        yield from contents(vars(value))
    else:
        yield repr(value).encode()


def record_worker_growth(batches: Iterator[Any]) -> None:
    """Over the rest of the epoch. A page that a forked worker copies leaves RssAnon as it was, but becomes private."""
    (worker,) = multiprocessing.active_children()

    def measure() -> np.ndarray:
        fields = (("status", "RssAnon"), ("smaps_rollup", "Private_Dirty"))
        return np.array([probes.mebibytes(f"{worker.pid}/{file}", field) for file, field in fields])

    start = measure()
    for _ in batches:
        pass
    probes.record("worker growth", (measure() - start).tolist())


def main(stack: str, checkout: str) -> None:
    torch.distributed.init_process_group("gloo")
    build = globals()[stack](Path(checkout))
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(1 + torch.distributed.get_rank())
    probes.record_heap_once("heap before")
    loader = build()
    batches = iter(loader)
    for batch in islice(batches, BATCHES):
        probes.record("batch", hashlib.sha256(b"\0".join(contents(batch))).hexdigest())
    if stack == "ultralytics":
        record_worker_growth(batches)
    torch.distributed.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
