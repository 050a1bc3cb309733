"""`lightcoco run`."""

from __future__ import annotations

import argparse
from typing import Any

from lightcoco._base.errors import LightCocoError
from lightcoco._cli.options import add_command


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "run",
        run,
        "run an unmodified training script, serving its datasets from stores",
        "lightcoco run tools/train_net.py --config-file config.yaml --num-gpus 4",
    )
    parser.add_argument("--pycocotools", action="store_true", help="also serve every pycocotools COCO(file)")
    parser.add_argument("--leave", action="append", default=[], metavar="NAME", help="do not take this dataset over")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as with python -m")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT ...", help="the script and its arguments")


def run(options: argparse.Namespace) -> None:
    from lightcoco._run.script import become

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise LightCocoError("name the script to run, as in: lightcoco run tools/train_net.py --num-gpus 4")
    become(command, options.is_module, options.pycocotools, options.leave)
