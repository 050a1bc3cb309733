"""`lightcoco info`."""

from __future__ import annotations

import argparse
from typing import Any

from lightcoco._cli.options import PATH_HELP, add_command
from lightcoco._cli.output import megabytes, say, say_json


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "info", run, "describe a dataset", "lightcoco info train.lightcoco")
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> None:
    from lightcoco._inspect.info import info

    report = info(options.path)
    if options.json:
        say_json(report)
        return
    say(f"store        {report['store']} ({megabytes(report['size'])}, compression {report['compression']})")
    say(f"source       {report['source']['path']} ({megabytes(report['source']['size'])})")
    for table in ("images", "annotations"):
        total, fields = report[table]["count"], report[table]["fields"]
        names = ", ".join(name if count == total else f"{name} (in {count:,})" for name, count in fields.items())
        say(f"{table:12} {total:,}: {names}")
    say(f"categories   {len(report['categories']):,}: {', '.join(str(each['name']) for each in report['categories'])}")
