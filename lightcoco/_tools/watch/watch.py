"""Following a job's memory and descriptors until it ends."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Callable, List, Sequence

import psutil

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.paths import PathLike
from lightcoco._tools.figures import checked_plot
from lightcoco._tools.watch.sampler import Sample, sample_process, sample_tree
from lightcoco._tools.watch.timeline import CsvTimeline, PlotTimeline, totals
from lightcoco._tools.watch.trends import Alarms

Listener = Callable[[float, List[Sample]], None]  # takes the time and the samples
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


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
    return watch_with_listener(target, interval, csv, plot, lambda seconds, samples: None)


def watch_with_listener(
    target: Sequence[str] | int, interval: float, csv: PathLike | None, plot: PathLike | None, listen: Listener
) -> dict[str, Any]:
    _check(target, interval, csv, plot)
    alarms, curves, peak = Alarms(), PlotTimeline(), totals([])
    warnings: list[dict[str, Any]] = []
    with ExitStack() as stack:
        running = _RunningProcess(target) if isinstance(target, int) else None
        rows = None if csv is None else CsvTimeline(stack.enter_context(open(csv, "w", newline="", encoding="utf-8")))
        job = running or _StartedCommand(list(map(os.fspath, target)), stack)  # type: ignore[arg-type]
        started = time.monotonic()
        with suppress(KeyboardInterrupt):  # ends the watching of a running process; a started one gets the signal
            while job.is_alive_after(interval):
                seconds, samples = time.monotonic() - started, sample_tree(job.pid)
                if not samples:
                    continue
                peak = {name: max(value, peak[name]) for name, value in totals(samples).items()}
                curves.add(seconds, samples)
                if rows:
                    rows.add(seconds, samples)
                for warning in alarms.check(seconds, samples):
                    log.warn(warning["message"])
                    warnings.append(warning)
                listen(seconds, samples)
        seconds = time.monotonic() - started
    if plot is not None:
        curves.save(Path(plot))
    return {"pid": job.pid, "status": job.status, "seconds": round(seconds, 3), "peak": peak, "warnings": warnings}


def _check(target: Sequence[str] | int, interval: float, csv: PathLike | None, plot: PathLike | None) -> None:
    """Refuse bad arguments before the job starts, and not after hours of it."""
    if isinstance(target, (str, bytes)) or (not isinstance(target, int) and not target):
        raise LightCocoError('give a command as a list, such as ["python", "train.py"], or a process id.')
    if not 0 < interval < math.inf:
        raise LightCocoError(f"the interval is a number of seconds above 0, not {interval}.")
    if not os.path.exists("/proc/self/smaps_rollup"):
        raise LightCocoError("watch reads /proc/PID/smaps_rollup, which needs Linux 4.14 or later.")
    if plot is not None:
        checked_plot(plot)
    arguments = [] if isinstance(target, int) else [os.path.realpath(argument) for argument in target]
    for output in (csv, plot):
        if output is not None and os.path.realpath(output) in arguments:
            raise LightCocoError(f"{output}: the command names this file too. Choose another output.")


class _StartedCommand:
    """Until `stack` closes, signals go to the command. Closing it waits for the command, and never kills it."""

    def __init__(self, command: Sequence[str], stack: ExitStack) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        for number in _PASSED_ON if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # an ignored signal stays so, as under nohup
                stack.callback(signal.signal, number, signal.signal(number, self._pass_on))
        try:
            self._process = stack.enter_context(subprocess.Popen(command, close_fds=False))
        except OSError as error:
            raise LightCocoError(f"cannot run {shown(command[0])}: {error.strerror}. Check the command.") from None
        self.pid = self._process.pid
        self.status: int | None = None
        for early in self._early:
            self._process.send_signal(early)

    def is_alive_after(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.status = self._process.wait(seconds) if self._process else None
        return self.status is None

    def _pass_on(self, number: int, frame: Any) -> None:
        if self._process is None:
            self._early.append(number)
        elif number not in _FROM_KEYBOARD or not _in_foreground():  # the terminal signals the command itself
            self._process.send_signal(number)


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class _RunningProcess:
    """A process that something else started."""

    status = None  # only its parent learns the exit status

    def __init__(self, pid: int) -> None:
        self.pid = pid
        try:
            self._process = psutil.Process(pid)
            sample_process(self._process)
        except (psutil.AccessDenied, PermissionError):
            raise LightCocoError(f"process {pid} belongs to another user. Watch it as that user.") from None
        except (psutil.Error, OSError, KeyError, ValueError, OverflowError):
            raise LightCocoError(f"there is no running process {pid}. Check the number with `ps`.") from None

    def is_alive_after(self, seconds: float) -> bool:
        time.sleep(seconds)
        with suppress(psutil.NoSuchProcess):
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        return False
