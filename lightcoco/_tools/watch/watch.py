"""Following a job's memory and descriptors until it ends."""

from __future__ import annotations

import logging
import math
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Sequence

from lightcoco._base.errors import LightCocoError
from lightcoco._base.extras import require
from lightcoco._tools.watch.sampler import Sample, sample_tree
from lightcoco._tools.watch.targets import Running, Started
from lightcoco._tools.watch.timeline import CsvTimeline, PlotTimeline, totals
from lightcoco._tools.watch.trends import Alarms

if TYPE_CHECKING:
    from lightcoco._base.paths import PathLike

Listener = Callable[[float, List[Sample], List[Dict[str, Any]]], None]  # given the time, samples and new warnings

logger = logging.getLogger("lightcoco")


def watch(
    target: Sequence[str] | int, *, interval: float = 1.0, csv: PathLike | None = None, plot: PathLike | None = None
) -> dict[str, Any]:
    """Sample a process and its descendants until it ends, and return its exit status, peaks and warnings.

    Args:
        target: A command to run, as a list of arguments, or the id of a running process.
        interval: Seconds between samples.
        csv: A file that gets a row for each process in each sample.
        plot: A `.png`, `.svg` or `.pdf` file to draw the timeline in.
    """

    def log(seconds: float, samples: list[Sample], warnings: list[dict[str, Any]]) -> None:
        for warning in warnings:
            logger.warning("lightcoco: %s", warning["message"])

    return follow(target, interval, csv, plot, log)


def follow(
    target: Sequence[str] | int, interval: float, csv: PathLike | None, plot: PathLike | None, listen: Listener
) -> dict[str, Any]:
    _check(target, interval, csv, plot)
    alarms, curves, peak = Alarms(), PlotTimeline(), totals([])
    warnings: list[dict[str, Any]] = []
    with ExitStack() as stack:
        running = Running(target) if isinstance(target, int) else None
        rows = None if csv is None else CsvTimeline(stack.enter_context(open(csv, "w", newline="", encoding="utf-8")))
        job = running or Started(list(map(os.fspath, target)), stack)  # type: ignore[arg-type]
        started = time.monotonic()
        with suppress(KeyboardInterrupt):  # ends the watching of a running process; a started one gets the signal
            while job.outlasts(interval):
                seconds, samples = time.monotonic() - started, sample_tree(job.pid)
                if not samples:
                    continue
                peak = {name: max(value, peak[name]) for name, value in totals(samples).items()}
                curves.add(seconds, samples)
                if rows:
                    rows.add(seconds, samples)
                fresh = list(alarms.check(seconds, samples))
                warnings += fresh
                listen(seconds, samples, fresh)
        seconds = time.monotonic() - started
    if plot is not None:
        curves.save(Path(plot))
    return {"pid": job.pid, "status": job.status, "seconds": round(seconds, 3), "peak": peak, "warnings": warnings}


def _check(target: Sequence[str] | int, interval: float, csv: PathLike | None, plot: PathLike | None) -> None:
    """Before the job starts, not after hours of it."""
    if isinstance(target, (str, bytes)) or (not isinstance(target, int) and not target):
        raise LightCocoError('give a command as a list, such as ["python", "train.py"], or a process id.')
    if not 0 < interval < math.inf:
        raise LightCocoError(f"the interval is a number of seconds above 0, not {interval}.")
    if not os.path.exists("/proc/self/smaps_rollup"):
        raise LightCocoError("watch reads /proc/PID/smaps_rollup, which needs Linux 4.14 or later.")
    if plot is not None:
        from lightcoco._base.outputs import checked_output
        from lightcoco._tools.inspect.figures import SUFFIXES

        require("matplotlib", "plot")
        checked_output(plot, SUFFIXES)
    arguments = [] if isinstance(target, int) else [os.path.realpath(argument) for argument in target]
    for output in (csv, plot):
        if output is not None and os.path.realpath(output) in arguments:
            raise LightCocoError(f"{output}: the command names this file too. Choose another output.")
