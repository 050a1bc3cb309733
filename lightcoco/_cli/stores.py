"""`lightcoco export` and `lightcoco verify`."""

from __future__ import annotations

import argparse
import os
from typing import Any

import lightcoco
from lightcoco._base.paths import STANDARD_STREAM
from lightcoco._base.urls import is_url, without_secrets
from lightcoco._cli.options import add_command
from lightcoco._cli.output import say


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "export", export, "write a store back as JSON", "lightcoco export train.lightcoco -o train.json"
    )
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a path, a URL, or - for standard output")
    parser = add_command(
        commands, "verify", verify, "check a store's files against their checksums", "lightcoco verify train.lightcoco"
    )
    parser.add_argument("store", metavar="STORE")


def export(options: argparse.Namespace) -> None:
    lightcoco.export(options.store, options.output)
    # Not when the JSON itself goes to the terminal or a pipe.
    if is_url(options.output) or (options.output != STANDARD_STREAM and os.path.isfile(options.output)):
        say(f"Wrote {without_secrets(options.output)}")


def verify(options: argparse.Namespace) -> None:
    lightcoco.verify(options.store)
    say(f"{without_secrets(options.store)}: every file matches its checksum")
