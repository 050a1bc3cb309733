"""The live table of `lightcoco watch`. It goes to stderr, so that the command keeps its stdout."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lightcoco._base.errors import printable

if TYPE_CHECKING:
    from lightcoco._tools.watch.sampler import Sample

_HEIGHT = 10
_SAMPLES_PER_LOG = 60
_LAYOUT = "{:>8}  {:15} {:>9} {:>9} {:>9} {:>9}  {}"
_SAVE, _RESTORE, _WHOLE_SCREEN = "\x1b7", "\x1b8", "\x1b[r"


def mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f}"


def table(seconds: float, samples: list[Sample], most: int) -> list[str]:
    """A heading, the largest processes, and the total of all."""
    lines = [_LAYOUT.format("PID", "NAME", "PSS MiB", "USS MiB", "PRIVATE", "MAPPED", "DESCRIPTORS")]
    for each in sorted(sorted(samples, key=lambda each: -each.pss)[:most]):
        name = printable(each.name)[:15]
        sizes = map(mebibytes, (each.pss, each.uss, each.private, each.mapped))
        lines.append(_LAYOUT.format(each.pid, name, *sizes, f"{each.descriptors}/{each.descriptor_limit}"))
    sums = [mebibytes(sum(getattr(each, name) for each in samples)) for name in ("pss", "uss", "private")]
    return [*lines, _LAYOUT.format(f"{seconds:,.0f} s", f"all {len(samples)}", *sums, "", "").rstrip()]


class Panel:
    """On a terminal, the table stays on the last lines and the command's output scrolls above it.

    Anywhere else it is printed now and then, as a log.
    """

    def __init__(self) -> None:
        self._samples = 0
        self._rows = 0  # of the terminal, while its last lines are reserved

    def update(self, seconds: float, samples: list[Sample], warnings: list[dict[str, Any]]) -> None:
        with suppress(OSError):  # a job outlives its terminal
            for warning in warnings:
                _write(f"lightcoco: warning: {printable(warning['message'])}\n")
            on_screen = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
            columns, rows = os.get_terminal_size(sys.stderr.fileno()) if on_screen else (0, 0)
            if rows >= 2 * _HEIGHT:
                self._paint(table(seconds, samples, _HEIGHT - 2), columns, rows)
            elif self._samples % _SAMPLES_PER_LOG == 0:
                self.close()
                _write("\n".join(table(seconds, samples, len(samples))) + "\n")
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
