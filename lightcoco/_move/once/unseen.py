"""For `cache=True`: the inputs that reach a builder otherwise than through a file that Python opens.

Each is either noted, so that a later job can compare it, or is a reason not to keep the result.
"""

from __future__ import annotations

import builtins
import functools
import gc
import http.client
import io
import multiprocessing
import os
import pathlib
import socket
import subprocess
import threading
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Iterable, Iterator

from lightcoco._base.introspection import codes_in
from lightcoco._base.patching import replaced
from lightcoco._move import watching
from lightcoco._move.once import inputs
from lightcoco._move.once.call import Call
from lightcoco._move.once.watch import NOT_KEPT, Watch

_PATH_MODULES = ("genericpath", "posixpath", "pathlib", "psutil")  # they ask on behalf of their caller
_OTHER_PROCESS = "it uses a process that it did not fork, and what that one reads cannot be seen"
_INCIDENTAL_BYTES = 32 << 10  # that libraries read for themselves, as from /proc


def watch_paths(watch: Watch, call: Call) -> None:
    """Note each file that the builder is given, which C code may open, and each path that it asks about."""
    constants = (inner.co_consts for code in call.scope.code for inner in codes_in(code))
    for path in set(_paths_among([*constants, *gc.get_referents(*call.existing)])):
        for each in filter(os.path.isfile, [path, os.path.join(path, "data.mdb")]):  # LMDB is given a folder
            watch.note_path(inputs.PATH, each)

    def asked(path: Any = None, *_: Any, **named: Any) -> None:
        is_path = isinstance(path, (str, bytes, os.PathLike)) and named.get("dir_fd") is None
        is_builders = is_path and not watching.caller(*_PATH_MODULES).startswith("lightcoco.")
        if is_builders and not watching.is_called_from("importlib"):
            watch.note_path(inputs.PATH, path)

    # Before Python 3.11, pathlib has its own references to these functions.
    for owner in (os, getattr(pathlib, "_normal_accessor", None)):
        for name in ("stat", "lstat", "access", "readlink"):
            original = getattr(owner, name, None)
            watch.before(owner, name, asked)
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):  # which shutil asks
                if original in functions:
                    functions.add(getattr(owner, name))
                    watch.callback(functions.discard, getattr(owner, name))


def _paths_among(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if issubclass(type(value), (tuple, frozenset)):
            yield from _paths_among(value)
        elif issubclass(type(value), (str, pathlib.PurePath)):
            yield os.fspath(value)


class OtherWays:
    """Notices the ways of reading that leave no path to compare.

    C code is noticed when the system counts more bytes read than Python's files and pipes explain. The builder's
    process checks that at the end, and a fork whenever it sends a result.
    """

    def __init__(self, watch: Watch, call: Call) -> None:
        self._watch, self._builder, self._thread = watch, os.getpid(), threading.get_ident()
        self._has_forked = False
        self._explained: Counter[int] = Counter()  # bytes, by process, since the system counts from zero in a fork
        self._call = call

    def start(self) -> None:
        watch, call = self._watch, self._call
        watch.before(BaseProcess, "start", self._starting)
        watch.before(Connection, "_recv", self._receiving)
        if call.options.depends_on:  # the user's word that it covers the rest
            return
        self._hits = {each: each.cache_info().hits for each in call.scope.caches if each.cache_info().currsize}
        self._read_before = {task: self._bytes_read(task) for task in ("self", "thread-self")}
        watch.before(socket.socket, "connect", self._connecting)
        watch.before(http.client.HTTPConnection, "putrequest", lambda *_, **__: self._refuse("it uses the network"))
        for owner, name in [(subprocess.Popen, "_execute_child"), (os, "system")]:
            watch.before(owner, name, lambda *_, **__: self._refuse("it runs another program"))
        watch.before(Connection, "_send", self._sending)
        watch.enter_context(watching.on_file_event(self._opening))
        # One function under both names, or a COCO class would take it for the script's own `open`, and not be served.
        following = functools.lru_cache(self._following_files)
        for module in (builtins, io):
            watch.enter_context(replaced(module, "open", following))
        watch.callback(self._finish)

    def _refuse(self, reason: str) -> None:
        if not watching.is_called_from("importlib"):
            self._watch.note(NOT_KEPT, f"{reason}, and a change there cannot be seen. Name what it reads in depends_on")

    def _connecting(self, connection: socket.socket, address: Any) -> None:
        if connection.family != socket.AF_UNIX:
            self._refuse("it uses the network")

    def _starting(self, process: Any) -> None:
        if (getattr(process, "_start_method", None) or multiprocessing.get_start_method()) == "fork":
            self._has_forked = True
        else:
            self._watch.note(NOT_KEPT, _OTHER_PROCESS)

    def _receiving(self, connection: Connection, size: int, *_: Any) -> None:
        is_builder = os.getpid() != self._builder or threading.get_ident() == self._thread
        self._explain(size if is_builder else 0)
        # A pool's own thread takes its results. With no process to send any, it is a queue such as loguru's.
        if not self._has_forked and (is_builder or multiprocessing.active_children()):
            self._watch.note(NOT_KEPT, _OTHER_PROCESS)

    def _sending(self, *_: Any) -> None:
        if os.getpid() != self._builder:
            self._check(self._bytes_read("self"))

    def _finish(self) -> None:
        task = "thread-self" if self._has_forked else "self"  # a process's count includes its children that ended
        self._check(self._bytes_read(task) - self._read_before[task])
        for function, hits in self._hits.items():
            if function.cache_info().hits > hits:
                self._refuse(f"it uses what {function.__name__} had read and cached before")

    def _check(self, count: int) -> None:
        if count - self._explained[os.getpid()] > _INCIDENTAL_BYTES:
            self._refuse("it reads through C code")

    def _bytes_read(self, task: str) -> int:
        with suppress(OSError, IndexError), io.FileIO(f"/proc/{task}/io") as file:  # not every system counts them
            self._explain(len(text := file.readall()))
            return int(text.split()[1])
        return 0

    def _explain(self, count: int) -> None:
        self._explained[os.getpid()] += count

    def _opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        with suppress(OSError, TypeError, ValueError):
            if event == "open" and not arguments[2] & os.O_WRONLY:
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
