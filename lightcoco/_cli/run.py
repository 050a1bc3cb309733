"""`lightcoco run`."""

from __future__ import annotations

import argparse
from typing import Any

from lightcoco._base.errors import LightCocoError
from lightcoco._cli.options import add_command, byte_size


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "run",
        run,
        "run an unmodified script or command, with its datasets in memory that all ranks share",
        "lightcoco run tools/train_net.py --config-file config.yaml --num-gpus 4",
    )
    option = parser.add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    option(
        "--share", **repeated, type=_target, metavar="MODULE:NAME", help="build this once on each node, for all ranks"
    )
    option("--cache", action="store_true", help="keep what --share, detectron2 or mmengine builds, for later jobs")
    option(
        "--pycocotools", action="store_true", help="serve every COCO(file), even a small one, from a store beside it"
    )
    option("--leave", **repeated, metavar="NAME", help="leave this dataset, class, function or annotation file alone")
    option("--memory", type=byte_size, metavar="SIZE", help="memory for the ranks that build at once, such as 40GiB")
    option("-m", dest="is_module", action="store_true", help="COMMAND is a module, as with python -m")
    option("command", nargs=argparse.REMAINDER, metavar="COMMAND ...", help="a Python script or any other command")


def run(options: argparse.Namespace) -> None:
    from lightcoco._run.job import RunOptions
    from lightcoco._run.launch import become

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise LightCocoError("name the script to run, as in: lightcoco run tools/train_net.py --num-gpus 4")
    targets = list(dict.fromkeys(options.share))
    become(
        command,
        options.is_module,
        RunOptions(options.pycocotools, options.cache, targets, options.leave, options.memory),
    )


def _target(text: str) -> str:
    module, _, name = text.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise argparse.ArgumentTypeError(f"{text!r} is not MODULE:NAME, such as yolox.data.datasets.coco:COCODataset")
    return text
