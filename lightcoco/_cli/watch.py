"""`lightcoco watch`. Its live table goes to stderr, so that the command keeps its stdout."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from lightcoco._base.errors import LightCocoError, printable
from lightcoco._base.log import size_text
from lightcoco._cli.command import Command, positive_integer, say_report

if TYPE_CHECKING:
    from lightcoco._tools.watch.sampler import Sample

_HEIGHT = 10
_SAMPLES_PER_LOG = 60
_HEADING = "     PID  NAME              PSS MiB   USS MiB   PRIVATE    MAPPED  DESCRIPTORS"
_SAVE, _RESTORE, _WHOLE_SCREEN = "\x1b7", "\x1b8", "\x1b[r"


def add_commands(commands: Any) -> None:
    summary = "follow the memory and descriptors of a job's processes, and warn when they climb"
    example = "lightcoco watch --csv memory.csv -- python train_net.py --num-gpus 4"
    add = Command(commands, "watch", run_watch, summary, example)
    add.value("--pid", "PID", "watch a running process in place of a command", type=positive_integer)
    add.value("--interval", "SECONDS", "between samples (default: 1)", type=float, default=1.0)
    add.value("--csv", "FILE", "write a row for each process in each sample")
    add.value("--plot", "FILE", "draw the timeline at the end, as .png, .svg or .pdf")
    add.json()
    add.value("command", "-- COMMAND ...", "the command to run", nargs=argparse.REMAINDER)


def run_watch(command: list[str], pid: int | None, as_json: bool, **options: Any) -> int:
    from lightcoco._tools.watch.watch import watch_with_listener

    command = command[1:] if command[:1] == ["--"] else command
    if bool(command) == bool(pid):
        raise LightCocoError("give either a command or --pid, as in: lightcoco watch -- python train.py")
    if pid:  # end as on Ctrl-C: with the plot drawn and the terminal given back
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(LiveTable()) as live_table:
        report = watch_with_listener(pid or command, listen=live_table.update, **options)
    say_report(report, [], as_json)
    if not as_json:
        with suppress(OSError):  # the terminal may have closed while the job went on
            print(f"lightcoco: {_summary(report)}", file=sys.stderr)
    status = report["status"] or 0
    return status if status >= 0 else 128 - status  # as a shell reports a signal


def _summary(report: dict[str, Any]) -> str:
    peak = report["peak"]
    if not peak["processes"]:
        return "the process ended before the first sample"
    return (
        f"watched for {report['seconds']:,.0f} s. Peaks: PSS {size_text(peak['pss'])}, processes "
        f"{peak['processes']}, most open files in one {peak['descriptors']:,}. Warnings: {len(report['warnings'])}"
    )


def _table_lines(seconds: float, samples: list[Sample], most: int) -> list[str]:
    """A heading, the largest processes, and the total of all."""

    def line(first: object, name: str, sizes: list[int], last: str) -> str:
        cells = [f"{size_text(size).split()[0]:>9}" for size in sizes]  # the heading has the unit
        return f"{first:>8}  {name:15.15} {' '.join(cells)}  {last}".rstrip()

    lines = [_HEADING]
    for each in sorted(sorted(samples, key=lambda each: -each.pss)[:most]):
        sizes = [each.pss, each.uss, each.private, each.mapped]
        lines.append(line(each.pid, printable(each.name), sizes, f"{each.descriptors}/{each.descriptor_limit}"))
    sums = [sum(getattr(each, name) for each in samples) for name in ("pss", "uss", "private")]
    return [*lines, line(f"{seconds:,.0f} s", f"all {len(samples)}", sums, "")]


class LiveTable:
    """On a terminal, the table stays on the last lines and the command's output scrolls above it.

    Anywhere else it is printed now and then, as a log.
    """

    def __init__(self) -> None:
        self._samples = 0
        self._rows = 0  # of the terminal, while its last lines are reserved

    def update(self, seconds: float, samples: list[Sample]) -> None:
        with suppress(OSError):  # the terminal may have closed while the job went on
            on_screen = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
            columns, rows = os.get_terminal_size(sys.stderr.fileno()) if on_screen else (0, 0)
            if rows >= 2 * _HEIGHT:
                self._paint(_table_lines(seconds, samples, _HEIGHT - 2), columns, rows)
            elif self._samples % _SAMPLES_PER_LOG == 0:
                self.close()
                _write("\n".join(_table_lines(seconds, samples, len(samples))) + "\n")
        self._samples += 1

    def close(self) -> None:
        if self._rows:
            with suppress(OSError):
                _write(f"{_SAVE}{_WHOLE_SCREEN}\x1b[{self._rows - _HEIGHT + 1};1H\x1b[J{_RESTORE}")
        self._rows = 0

    def _paint(self, lines: list[str], columns: int, rows: int) -> None:
        top = rows - _HEIGHT
        if rows != self._rows:
            self.close()
            self._rows = rows
            _write("\x1bD" * _HEIGHT + f"\x1b[{_HEIGHT}A{_SAVE}\x1b[1;{top}r{_RESTORE}")  # scroll, to make room
        heading, *body = (line[: columns - 1] for line in lines)
        # Each line is placed: terminals differ on what a line feed does below the scrolling region.
        placed = "".join(f"\x1b[{row};1H{line}" for row, line in enumerate(body, top + 2))
        _write(f"{_SAVE}\x1b[{top + 1};1H\x1b[J\x1b[7m{heading}\x1b[0m{placed}{_RESTORE}")


def _write(text: str) -> None:
    """In one piece, or the command's output could land inside it."""
    os.write(sys.stderr.fileno(), text.encode(sys.stderr.encoding, "backslashreplace"))
