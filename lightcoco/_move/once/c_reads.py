"""Noticing that C code reads files: the system counts more bytes read than Python's files and pipes explain."""

from __future__ import annotations

import builtins
import functools
import io
import os
import threading
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, Callable

from lightcoco._base.patching import replaced
from lightcoco._move.watching import before_each_call, on_file_event

_INCIDENTAL_BYTES = 32 << 10  # that libraries read for themselves, as from /proc


class CReads:
    """The builder's process checks at the end. A fork, as in a pool, checks itself whenever it sends a result."""

    def __init__(self, watches: ExitStack, on_found: Callable[[], None], has_forked: Callable[[], Any]) -> None:
        self._on_found, self._has_forked = on_found, has_forked
        self._builder, self._thread = os.getpid(), threading.get_ident()
        self._explained: dict[int, int] = {}  # by process, since the system counts from zero in a fork
        self._before = {task: self._bytes_read(task) for task in ("self", "thread-self")}
        watches.callback(self._finish)
        watches.enter_context(on_file_event(self._opening))
        watches.enter_context(before_each_call(Connection, "_recv", self._receiving))
        watches.enter_context(before_each_call(Connection, "_send", self._sending))
        for module in (builtins, io):
            watches.enter_context(replaced(module, "open", self._following_files))

    def _explain(self, count: int) -> None:
        pid = os.getpid()
        self._explained.setdefault(pid, 0)
        self._explained[pid] += count

    def _opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        with suppress(OSError, TypeError, ValueError):
            if event == "open" and arguments[2] & os.O_ACCMODE != os.O_WRONLY:
                self._explain(os.stat(arguments[0]).st_size)

    def _following_files(self, original: Any) -> Any:
        @functools.wraps(original)
        def open(*arguments: Any, **named: Any) -> Any:
            file = original(*arguments, **named)
            buffer = getattr(file, "buffer", file)
            # JSON is read whole, and the quick `json.load` steps aside for a file whose methods were replaced.
            if type(buffer) is io.BufferedReader and ".json" not in str(buffer.name):
                self._follow(buffer.raw)
            return file

        return open

    def _follow(self, raw: Any) -> None:
        """A file explains its whole size, unless it is closed after a part was read, as for an image's size."""
        buffered = 0

        def readinto(target: Any) -> Any:
            nonlocal buffered
            count = io.FileIO.readinto(raw, target)
            buffered += count or 0
            return count

        def close() -> None:
            vars(raw).pop("readinto", None)
            vars(raw).pop("close", None)
            with suppress(OSError, ValueError):
                position, size = raw.tell(), os.fstat(raw.fileno()).st_size
                unbuffered = position if position > buffered or position == size else 0  # as numpy reads
                self._explain(buffered + unbuffered - size if buffered else 0)
            raw.close()

        raw.readinto, raw.close = readinto, close

    def _receiving(self, connection: Connection, size: int, *_: Any) -> None:
        if os.getpid() != self._builder or threading.get_ident() == self._thread:
            self._explain(size)

    def _sending(self, *_: Any) -> None:
        if os.getpid() != self._builder:
            self._check(self._bytes_read("self"))

    def _finish(self) -> None:
        task = "thread-self" if self._has_forked() else "self"  # a process's count includes its children that ended
        self._check(self._bytes_read(task) - self._before[task])

    def _check(self, count: int) -> None:
        if count - self._explained.get(os.getpid(), 0) > _INCIDENTAL_BYTES:
            self._on_found()

    def _bytes_read(self, task: str) -> int:
        with suppress(OSError, IndexError), io.FileIO(f"/proc/{task}/io") as file:  # not every system counts them
            self._explain(len(text := file.readall()))
            return int(text.split()[1])
        return 0
