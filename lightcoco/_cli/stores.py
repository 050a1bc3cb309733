"""`lightcoco export` and `lightcoco verify`."""

from __future__ import annotations

import argparse
import os
from typing import Any

import lightcoco
from lightcoco._cli.options import add_command
from lightcoco._cli.output import say


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "export", export, "write a store back as JSON", "lightcoco export train.lightcoco -o train.json"
    )
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    parser = add_command(
        commands, "verify", verify, "check a store's files against their checksums", "lightcoco verify train.lightcoco"
    )
    parser.add_argument("store", metavar="STORE")


def export(options: argparse.Namespace) -> None:
    lightcoco.export(options.store, options.output)
    if os.path.isfile(options.output):  # not when the JSON itself goes to the terminal or a pipe
        say(f"Wrote {options.output}")


def verify(options: argparse.Namespace) -> None:
    lightcoco.verify(options.store)
    say(f"{options.store}: every file matches its checksum")
