"""What is watched: a command that is started here, or a process that already runs."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any, Sequence

import psutil

from lightcoco._base.errors import LightCocoError, shown
from lightcoco._tools.watch.sampler import sample_process

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Started:
    """Until `stack` closes, signals go to the command. Closing it waits for the command, and never kills it."""

    def __init__(self, command: Sequence[str], stack: ExitStack) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        for number in _PASSED_ON if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # what nohup ignores, the command must too
                stack.callback(signal.signal, number, signal.signal(number, self._pass_on))
        try:
            self._process = stack.enter_context(subprocess.Popen(command, close_fds=False))
        except OSError as error:
            raise LightCocoError(f"cannot run {shown(command[0])}: {error.strerror}. Check the command.") from None
        self.pid = self._process.pid
        self.status: int | None = None
        for early in self._early:
            self._process.send_signal(early)

    def outlasts(self, seconds: float) -> bool:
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


class Running:
    """Only a process's parent learns its exit status."""

    status = None

    def __init__(self, pid: int) -> None:
        self.pid = pid
        try:
            self._process = psutil.Process(pid)
            sample_process(self._process)
        except (psutil.AccessDenied, PermissionError):
            raise LightCocoError(f"process {pid} belongs to another user. Watch it as that user.") from None
        except (psutil.Error, OSError, KeyError, ValueError, OverflowError):
            raise LightCocoError(f"there is no running process {pid}. Check the number with `ps`.") from None

    def outlasts(self, seconds: float) -> bool:
        time.sleep(seconds)
        with suppress(psutil.NoSuchProcess):
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        return False
