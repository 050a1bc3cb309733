"""`lightcoco run`."""

from __future__ import annotations

import argparse
from typing import Any

from lightcoco._base.errors import LightCocoError
from lightcoco._cli.command import Command, byte_size


def add_commands(commands: Any) -> None:
    summary = "run an unmodified script or command, with its datasets in memory that all ranks share"
    example = "lightcoco run tools/train_net.py --config-file config.yaml --num-gpus 4"
    add = Command(commands, "run", run, summary, example)
    add.repeated("--share", "MODULE:NAME", "build this once on each node, for all ranks", type=_target, default=[])
    add.flag("--cache", "keep what --share, detectron2 or mmengine builds, for later jobs")
    add.flag("--pycocotools", "serve every COCO(file), even a small one, from a store beside it")
    add.repeated("--leave", "NAME", "leave this dataset, class, function or annotation file alone", default=[])
    add.value("--memory", "SIZE", "memory for the ranks that build at once, such as 40GiB", type=byte_size)
    add.flag("-m", "COMMAND is a module, as with python -m", dest="is_module")
    add.value("command", "COMMAND ...", "a Python script or any other command", nargs=argparse.REMAINDER)


def run(command: list[str], is_module: bool, share: list[str], **options: Any) -> None:
    from lightcoco._move.job import RunOptions
    from lightcoco._run.launch import become

    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise LightCocoError("name the script to run, as in: lightcoco run tools/train_net.py --num-gpus 4")
    become(command, is_module, RunOptions(share=list(dict.fromkeys(share)), **options))


def _target(text: str) -> str:
    module, _, name = text.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise argparse.ArgumentTypeError(f"{text!r} is not MODULE:NAME, such as yolox.data.datasets.coco:COCODataset")
    return text
