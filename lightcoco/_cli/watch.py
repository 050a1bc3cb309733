"""`lightcoco watch`."""

from __future__ import annotations

import argparse
import signal
import sys
from contextlib import closing, suppress
from typing import Any

from lightcoco._base.errors import LightCocoError
from lightcoco._cli.options import add_command, positive_integer
from lightcoco._cli.output import say_json
from lightcoco._cli.panel import Panel, mebibytes


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "watch",
        run,
        "follow the memory and descriptors of a job's processes, and warn when they climb",
        "lightcoco watch --csv memory.csv -- python train_net.py --num-gpus 4",
    )
    parser.add_argument("--pid", type=positive_integer, help="watch a running process in place of a command")
    parser.add_argument("--interval", type=float, default=1.0, metavar="SECONDS", help="between samples (default: 1)")
    parser.add_argument("--csv", metavar="FILE", help="write a row for each process in each sample")
    parser.add_argument("--plot", metavar="FILE", help="draw the timeline at the end, as .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON at the end")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND ...", help="the command to run")


def run(options: argparse.Namespace) -> int:
    from lightcoco._tools.watch.watch import follow

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if bool(command) == bool(options.pid):
        raise LightCocoError("give either a command or --pid, as in: lightcoco watch -- python train.py")
    if options.pid:  # end as on Ctrl-C: with the plot drawn and the terminal given back
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(Panel()) as panel:
        report = follow(command or options.pid, options.interval, options.csv, options.plot, panel.update)
    if options.json:
        say_json(report)
    else:
        with suppress(OSError):  # a job outlives its terminal
            print(f"lightcoco: {_summary(report)}", file=sys.stderr)
    status = report["status"] or 0
    return status if status >= 0 else 128 - status  # as a shell reports a signal


def _summary(report: dict[str, Any]) -> str:
    peak = report["peak"]
    if not peak["processes"]:
        return "the process ended before the first sample"
    return (
        f"watched for {report['seconds']:,.0f} s. Peaks: PSS {mebibytes(peak['pss'])} MiB, processes "
        f"{peak['processes']}, descriptors in one {peak['descriptors']:,}. Warnings: {len(report['warnings'])}"
    )
