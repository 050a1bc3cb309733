"""`lightcoco validate`."""

from __future__ import annotations

import argparse
import logging
from typing import Any

import lightcoco
from lightcoco._base.urls import without_secrets
from lightcoco._cli.options import PATH_HELP, add_command, positive_integer
from lightcoco._cli.output import say, say_json


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "validate",
        run,
        "find what will break or harm training; the exit status is 1 on errors",
        "lightcoco validate train.json --images train2017",
    )
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--images", metavar="ROOT", help="also check that each image file is there, at its size")
    parser.add_argument(
        "--voc-size", type=positive_integer, metavar="N", help="the greatest code in rec (default: its padding)"
    )
    parser.add_argument("--ignore", action="append", default=[], metavar="KIND", help="leave out; may be repeated")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> int:
    logger = logging.getLogger("lightcoco")
    logger.addFilter(_is_not_a_finding)  # a conversion's warnings are all in the report
    try:
        report = lightcoco.validate(
            options.path, images=options.images, voc_size=options.voc_size, ignore=options.ignore
        )
    finally:
        logger.removeFilter(_is_not_a_finding)
    if options.json:
        say_json(report)
    else:
        for finding in report["findings"]:
            say(f"{finding['level']}: {finding['kind']} ({finding['count']:,}): {finding['message']}.")
            for example in finding["examples"]:
                say(f"    {example}")
        counts = (f"{report[level]} {level[:-1] if report[level] == 1 else level}" for level in ("errors", "warnings"))
        say(f"{without_secrets(options.path)}: {', '.join(counts)}")
    return 1 if report["errors"] else 0


def _is_not_a_finding(record: logging.LogRecord) -> bool:
    from lightcoco._base.findings import Finding

    return not any(isinstance(argument, Finding) for argument in record.args or ())
