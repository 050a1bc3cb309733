"""Train tiny models with other projects' unedited scripts, plainly and under `lightcoco run`, and compare.

    python benchmarks/trainings/train.py WORK --detr PYTHON CHECKOUT --mmdet PYTHON

Only the stacks that are named run. README.md says what each needs.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import sys
from functools import partial
from pathlib import Path
from typing import Any, Callable, NamedTuple

import inputs
import jobs
from jobs import INSIDE, Project, Result

STEPS = 4  # of one epoch. A resumed job is asked for two epochs, so it must take this many again.


class Stack(NamedTuple):
    needs_checkout: bool
    write: Callable[[Project, int], None]
    arguments: Callable[[Project, bool], list[Any]]  # of Python, given whether to resume
    annotations: str = "instances_train2017.json"
    batch_size: int = 2  # of one rank
    detections: str = ""  # a file of them, where pycocotools does not evaluate
    first_steps: int = STEPS
    ranks: int = 2
    images: int = 9_000  # 39 MB of JSON: `lightcoco run` leaves files under about 32 MB to pycocotools
    variables: tuple[tuple[str, str], ...] = ()
    is_edited: bool = False  # to use lightcoco by name, in place of `lightcoco run`


def train_net(project: Project, config: str, resume: bool, settings: str) -> list[Any]:
    common = """MODEL.DEVICE cpu  SEED 1  OUTPUT_DIR out  SOLVER.IMS_PER_BATCH 4  SOLVER.STEPS ()
    DATALOADER.NUM_WORKERS 1  MODEL.RESNETS.NORM BN  MODEL.BACKBONE.FREEZE_AT 0  MODEL.RESNETS.WIDTH_PER_GROUP 4
    MODEL.RESNETS.STEM_OUT_CHANNELS 8  INPUT.MIN_SIZE_TRAIN (96,128)  INPUT.MAX_SIZE_TRAIN 192
    INPUT.MIN_SIZE_TEST 96"""
    return [
        *(project.checkout / "tools/train_net.py", "--config-file", project.checkout / "configs" / config),
        *("--num-gpus", 2, "--dist-url", f"tcp://127.0.0.1:{jobs.free_port()}", *["--resume"] * resume),
        *("MODEL.WEIGHTS", "", "SOLVER.MAX_ITER", STEPS * (1 + resume), *common.split(), *settings.split()),
    ]


def deepsolo(project: Project, resume: bool) -> list[Any]:
    settings = """DATASETS.TRAIN ("syntext1_96voc",)  MODEL.TRANSFORMER.ENC_LAYERS 1  MODEL.TRANSFORMER.DEC_LAYERS 1
    MODEL.TRANSFORMER.DIM_FEEDFORWARD 32  MODEL.TRANSFORMER.NUM_QUERIES 10  MODEL.TRANSFORMER.INFERENCE_TH_TEST 0.0"""
    return train_net(project, "R_50/CTW1500/pretrain_96voc_50maxlen.yaml", resume, settings)


def detectron2(project: Project, resume: bool) -> list[Any]:
    settings = """MODEL.RESNETS.RES2_OUT_CHANNELS 16  MODEL.FPN.OUT_CHANNELS 16  MODEL.ROI_BOX_HEAD.FC_DIM 32
    MODEL.ROI_MASK_HEAD.CONV_DIM 8  MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 32  MODEL.RPN.POST_NMS_TOPK_TRAIN 50
    MODEL.RPN.POST_NMS_TOPK_TEST 20  MODEL.ROI_HEADS.SCORE_THRESH_TEST 0.0  TEST.DETECTIONS_PER_IMAGE 10"""
    return train_net(project, "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml", resume, settings)


def mmdet(project: Project, resume: bool) -> list[Any]:
    """The package ships the repository's tools/ and configs/."""
    package = project.ask("import importlib.util, json; print(json.dumps(importlib.util.find_spec('mmdet').origin))")
    return [
        *(*jobs.torchrun(2), Path(package).parent / ".mim/tools/train.py", INSIDE / "mmdet_config.py"),
        *("--launcher", "pytorch", *["--resume"] * resume),
        *("--cfg-options", f"train_cfg.max_iters={STEPS * (1 + resume)}"),
    ]


def detr(project: Project, resume: bool) -> list[Any]:
    settings = """--device cpu --coco_path datasets/coco --output_dir out --batch_size 1 --num_workers 1 --lr_backbone 0
    --backbone resnet18 --enc_layers 1 --dec_layers 1 --hidden_dim 32 --dim_feedforward 32 --nheads 2"""
    return [
        *(*jobs.torchrun(2), project.checkout / "main.py", *settings.split()),
        *("--epochs", 1 + resume, *["--resume", "out/checkpoint.pth"] * resume),
    ]


def yolox(project: Project, resume: bool) -> list[Any]:
    return [
        *(project.checkout / "tools/train.py", "-f", INSIDE / "yolox_exp.py", "--devices", 2, "--batch-size", 4),
        *("--dist-url", f"tcp://127.0.0.1:{jobs.free_port()}", *["--resume"] * resume, "max_epoch", 1 + resume),
    ]


def ultralytics(project: Project, resume: bool) -> list[Any]:
    """It cannot add epochs to a finished training, so it trains two, and resumes after the first."""
    program = Path(project.ask("import json, sysconfig; print(json.dumps(sysconfig.get_path('scripts')))"), "yolo")
    if resume:
        return [program, "train", "resume", "model=out/weights/epoch0.pt"]
    settings = """model=yolo11n.yaml pretrained=False data=datasets/data.yaml device=cpu imgsz=64 batch=2 nbs=2 epochs=2
    optimizer=SGD close_mosaic=0 amp=False plots=False save_period=1 save_json=True conf=0.000001 max_det=10
    save_dir=out"""
    return [program, "detect", "train", *settings.split()]


def lightning(project: Project, resume: bool) -> list[Any]:
    return [INSIDE / "lightning_script.py", STEPS * (1 + resume), *["out/last.ckpt"] * resume]


def torchvision(project: Project, resume: bool) -> list[Any]:
    settings = """--device cpu --data-path datasets/coco --output-dir out --model ssdlite320_mobilenet_v3_large
    --workers 1 --lr 0.0001"""
    return [
        *(*jobs.torchrun(2), project.checkout / "references/detection/train.py", *settings.split()),
        *("--epochs", 1 + resume, *["--resume", "out/checkpoint.pth"] * resume),
    ]


def rfdetr(project: Project, resume: bool) -> list[Any]:
    return [INSIDE / "rfdetr_script.py", 1 + resume, *["out/checkpoint_0.ckpt"] * resume]


# These checkpoints hold more than tensors, and their scripts are older than torch 2.6, which refuses that.
_FULL_CHECKPOINTS = ("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")

_DEEPSOLO = Stack(True, inputs.text, deepsolo, "train_96voc.json", detections="out/inference/text_results.json")

STACKS = {
    "deepsolo": _DEEPSOLO,
    "deepsolo-line": _DEEPSOLO._replace(is_edited=True),
    "detectron2": Stack(True, inputs.coco_for_detectron2, detectron2),
    "mmdet": Stack(False, inputs.coco, mmdet, variables=(_FULL_CHECKPOINTS,)),
    "detr": Stack(True, inputs.coco, detr, batch_size=1, variables=(_FULL_CHECKPOINTS,)),
    "yolox": Stack(True, inputs.coco, yolox, variables=(_FULL_CHECKPOINTS, ("CUDA_VISIBLE_DEVICES", "0,1"))),
    "ultralytics": Stack(
        False,
        inputs.yolo,
        ultralytics,
        annotations="train.cache",
        detections="out/predictions.json",
        first_steps=2 * STEPS,
        ranks=1,
        images=20_000,
    ),
    "lightning": Stack(False, inputs.coco, lightning),
    "torchvision": Stack(True, inputs.coco, torchvision, variables=(_FULL_CHECKPOINTS,)),
    "rfdetr": Stack(False, inputs.roboflow, rfdetr, "train/_annotations.coco.json"),
}


def detections(stack: Stack, result: Result, folder: Path) -> list[list[Any]]:
    """How many each evaluation had, and their digest."""
    if not stack.detections:
        return [each for rank in result.by_rank("detections") for each in rank]
    files = [file.read_bytes() for file in folder.glob(stack.detections)]
    return [[len(json.loads(file)), hashlib.sha256(file).hexdigest()] for file in files]


def has_trained(result: Result, ranks: int, steps: int) -> bool:
    return [sum(map(math.isfinite, losses)) for losses in result.by_rank("loss")] == [steps] * ranks


def compare(options: argparse.Namespace, project: Project) -> tuple[list[str], list[str]]:
    stack = STACKS[project.name]
    project.prepare(stack.write, options.images or stack.images)
    variables = dict(stack.variables, TRAININGS_EPOCH_SAMPLES=str(STEPS * stack.batch_size))
    plain = project.plain(stack.arguments(project, False), TRAININGS_ANNOTATIONS=stack.annotations, **variables)
    expected = detections(stack, plain, project.folder / "plain")
    count = sum(number for number, _ in expected)
    if not (has_trained(plain, stack.ranks, stack.first_steps) and count):
        raise jobs.JobFailed(f"the plain job did not train and evaluate: see, then delete, {project.folder}/plain")

    if stack.is_edited:
        ours = project.with_lightcoco(stack.arguments(project, False), TRAININGS_ONE_LINE="1", **variables)
    else:
        ours = project.under_lightcoco(stack.arguments(project, False), **variables)
    same_losses = ours.by_rank("loss") == plain.by_rank("loss")
    same_detections = detections(stack, ours, project.folder / "lightcoco") == expected
    resumed = project.without_lightcoco(
        project.folder / "lightcoco", "resumed", stack.arguments(project, True), **variables
    )
    print(f"{project.name}: compared {stack.ranks * stack.first_steps} losses and {count:,} detections")
    checks = {
        "THE LOSSES DIFFER": same_losses,
        "THE DETECTIONS DIFFER": same_detections,
        "IT DID NOT RESUME": has_trained(resumed, stack.ranks, STEPS),
        "IT SAVED NO MEMORY": max(ours.heap_growth(plain)) < 0.8 * max(plain.heap_growth(plain)),
    }
    return [fault for fault, has_passed in checks.items() if not has_passed], jobs.costs(plain, ours, plain)


if __name__ == "__main__":
    parser = jobs.parser(__doc__, {name: stack.needs_checkout for name, stack in STACKS.items()})
    parser.add_argument("--images", type=int, help="default: 9,000, or 20,000 for Ultralytics")
    options = parser.parse_args()
    sys.exit(not jobs.compare_all(STACKS, options, partial(compare, options)))
