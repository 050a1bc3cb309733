"""What a build depended on, and whether any of it has changed since."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import stat
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import source_from_cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import FrameType
from typing import Any, Callable, NamedTuple

import psutil
import xxhash

from lightcoco._base.patching import after_import, namespaces, replaced
from lightcoco._base.version import __version__
from lightcoco._move import folders
from lightcoco._move.once import metadata, unseen
from lightcoco._move.once.call import Call
from lightcoco._move.once.digests import ValueDigest
from lightcoco._move.peers import JOB_VARIABLE
from lightcoco._move.watching import before_each_call, on_file_event

_VARIABLE, _DOUBT, _UNSEEN, _WRITTEN = "environment variable", "doubt", "unseen", "written"
_ASKED_ABOUT = "path"  # which only a later job compares, since a log that the ranks write may be among them
_NOT_DATA = ("/proc/", "/sys/", "/dev/null", "/dev/urandom", "/dev/tty")
_NOT_READING = os.O_TRUNC | os.O_EXCL | os.O_DIRECTORY


def _file_stamp(path: str) -> Any:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _path_stamp(path: str) -> Any:
    return os.path.realpath(path), None if os.path.isdir(path) else _file_stamp(path)


def _folder_stamp(path: str) -> Any:
    return xxhash.xxh3_128_digest(b"/".join(sorted(os.listdir(os.fsencode(path)))))


def _tree_stamp(path: str) -> Any:
    if not os.path.isdir(path):
        return _file_stamp(path)
    files, seen = [], set()
    for folder, inner, names in os.walk(path, followlinks=True):
        inner[:] = [] if os.path.realpath(folder) in seen else sorted(inner)  # links may form a circle
        seen.add(os.path.realpath(folder))
        files += [os.path.join(folder, name) for name in sorted(names)]
    return xxhash.xxh3_128_digest(ascii([(file, _stamp("file", file)) for file in files]).encode())


def _variable_stamp(name: str) -> Any:
    return ValueDigest(os.environ.get(name)).digest  # not the value, which may be a secret


_PATH_STAMPS = {"file": _file_stamp, "folder": _folder_stamp, "dependency": _tree_stamp, "module": _file_stamp}
_STAMPS: dict[str, Any] = {**_PATH_STAMPS, _VARIABLE: _variable_stamp, "metadata": metadata.stamp}
_STAMPS[_ASKED_ABOUT] = _path_stamp


def _stamp(kind: str, path: str) -> Any:
    try:
        return _STAMPS[kind](path)
    except (OSError, ValueError):
        return None


def first_change(stamps: dict[tuple[str, str], Any]) -> str | None:
    return next((f"the {kind} {path}" for (kind, path), was in stamps.items() if _stamp(kind, path) != was), None)


def _settings(call: Call) -> dict[str, Any]:
    return {
        "lightcoco's version": __version__,
        "Python's version": sys.version,
        "the working directory": os.getcwd(),
        "the function's code": call.code,
        "depends_on": sorted(map(os.path.abspath, call.options.depends_on)),
    }


class Inputs(NamedTuple):
    built: float
    settings: dict[str, Any]
    stamps: dict[tuple[str, str], Any]  # by kind and path
    modules: dict[str, str]
    scope: list[tuple[str, str]]

    def change(self, call: Call) -> str | None:
        for name, value in _settings(call).items():
            if self.settings.get(name) != value:
                return name
        for name, path in _module_files().items():
            if self.modules.get(name, path) != path and name != "__main__":
                return f"the place of the module {name}"
        others = (now[0] for now, was in zip(call.scope.digests, self.scope) if now != was)
        return first_change(self.stamps) or next(others, None)


def _module_files() -> dict[str, str]:
    return {
        str(each.get("__name__")): each["__file__"] for each in namespaces() if isinstance(each.get("__file__"), str)
    }


class Reads:
    """Notes what a builder reads. The notes go to a file, so that those of its forks count too, as a pool's do."""

    def __init__(self, folder: Path, call: Call, doubt: Callable[[str], None]) -> None:
        self._log_path, self._call, self._doubt = folder / "reads", call, doubt
        self._log: Any = None
        self._seen: set[tuple[str, str]] = set()
        self._doubts: list[str] = []
        self._loaded = set(_module_files().values())
        self._start_methods: set[str | None] = set()
        self._has_received = False
        self._builder_thread = threading.get_ident()

    def start(self, watches: ExitStack) -> None:
        try:
            self._log = watches.enter_context(open(self._log_path, "a+b", buffering=0))  # noqa: SIM115
            self._log.truncate(0)
        except OSError as error:
            self._doubt(f"what it reads cannot be noted ({error})")
            return
        for path in self._call.options.depends_on:
            self._note_path("dependency", path)
        watches.enter_context(on_file_event(self._file_event))
        for name in ("__getitem__", "__setitem__", "__delitem__"):
            watches.enter_context(before_each_call(type(os.environ), name, self._variable_used))
        metadata.on_read(watches, partial(self._note, "metadata"))
        after_import("lightcoco._places.opening", partial(self._watch_sources, watches))
        watches.enter_context(before_each_call(BaseProcess, "start", self._process_started))
        watches.enter_context(before_each_call(Connection, "_recv_bytes", self._received))
        if self._call.options.cache:
            unseen.watch_paths(watches, self._call, partial(self._note_path, _ASKED_ABOUT))
            if not self._call.options.depends_on:
                unseen.OtherWays(watches, self._call, self.note_unseen, self._start_methods.__len__)

    def _watch_sources(self, watches: ExitStack, module: Any) -> None:
        """A file whose store is current is never opened, yet the builder depends on it."""

        def noting(original: Any) -> Any:
            def local_source(name: Any) -> Any:
                source = original(name)
                if not source.path.is_dir():
                    self._note_path("file", source.path)
                return source

            return local_source

        if not self._log.closed:
            watches.enter_context(replaced(module, "local_source", noting))

    def _file_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = "." if arguments[0] is None else arguments[0]
        is_read = event != "open" or (arguments[2] & os.O_ACCMODE != os.O_WRONLY and not arguments[2] & _NOT_READING)
        if isinstance(path, int) and (path != 0 or not is_read):  # other descriptors are the builder's own
            return
        if not is_read:
            if not arguments[2] & os.O_DIRECTORY:
                self._note_path(_WRITTEN, path)
        elif _is_importing():
            if event == "open":
                self._note_path("module", _source_of(os.fsdecode(path)))
        elif event == "open" and (path == 0 or _is_pipe(path)):
            self._doubt("it reads standard input or a pipe")
        else:
            self._note_path("file" if event == "open" else "folder", path)

    def _variable_used(self, environment: Any, key: Any, *_: Any) -> None:
        if type(key) is str and key != JOB_VARIABLE:
            self._note(_VARIABLE, key)

    def _process_started(self, process: Any) -> None:
        self._start_methods.add(getattr(process, "_start_method", None) or multiprocessing.get_start_method())

    def _received(self, *_: Any) -> None:
        """A pool's own thread takes its results. With no process to send any, it is a queue such as loguru's."""
        self._has_received |= threading.get_ident() == self._builder_thread or bool(multiprocessing.active_children())

    def _note_path(self, kind: str, path: Any) -> None:
        path = os.path.join(os.getcwd(), os.fsdecode(path))
        if not path.startswith(_NOT_DATA) and f"/{folders.top_name()}/" not in path:  # lightcoco's own files
            self._note(kind, path)

    def note_doubt(self, reason: str) -> None:
        self._doubts.append(reason)
        self._note(_DOUBT, reason)

    def note_unseen(self, reason: str) -> None:
        """An input that a later job could not compare."""
        self._note(_UNSEEN, reason)

    def _note(self, kind: str, name: str) -> None:
        if self._log is not None and not self._log.closed and (kind, name) not in self._seen:
            self._seen.add((kind, name))
            entry = pickle.dumps(((kind, name), _stamp(kind, name) if kind in _STAMPS else None))
            with suppress(OSError):
                if self._log.write(entry) == len(entry):
                    return
            self._doubts.append("what it reads cannot be noted, since the cache directory is full")

    def _entries(self) -> dict[tuple[str, str], Any]:
        """Each stamp is from when the thing was first read."""
        entries: dict[tuple[str, str], Any] = {}
        with suppress(OSError, EOFError, pickle.UnpicklingError), folders.open_own(self._log_path) as log:
            while True:
                entries.setdefault(*pickle.load(log))
        return entries

    def first_doubt(self) -> str | None:
        return next(iter([*self._doubts, *(name for kind, name in self._entries() if kind == _DOUBT)]), None)

    def why_incomplete(self) -> str | None:
        """Why these notes may lack an input."""
        if not self._log_path.exists():
            return "the cache directory was emptied while it was being built"
        if self._start_methods - {"fork"} or (self._has_received and not self._start_methods):
            return "it uses a process that it did not fork, and what that one reads cannot be seen"
        return next((name for kind, name in self._entries() if kind == _UNSEEN), None)

    def stamps_now(self) -> dict[tuple[str, str], Any]:
        """Another rank finds files as the builder has left them, and its own variables as the builder found them."""
        entries = [(key, was) for key, was in self._entries().items() if key[0] in _STAMPS and key[0] != _ASKED_ABOUT]
        return {key: _stamp(*key) if key[0] in _PATH_STAMPS else was for key, was in entries}

    def inputs(self, call: Call) -> Inputs:
        entries, modules, started = self._entries(), _module_files(), _start_of(psutil.Process())
        outputs = {(_ASKED_ABOUT, path) for kind, path in entries if kind == _WRITTEN}  # such as its log
        stamps = {key: was for key, was in entries.items() if key[0] in _STAMPS and key not in outputs}
        for path in modules.values():
            stamp = _stamp("module", path)
            # A file that was saved after the rank started may hold other code than the rank has loaded.
            is_doubtful = stamp and path in self._loaded and started < stamp[1] / 1e9 <= time.time()
            stamps["module", path] = "unknown" if is_doubtful else stamp
        return Inputs(time.time(), _settings(call), stamps, modules, call.scope.digests)


def _is_importing() -> bool:
    """Whether it is Python's import system that opens a file, or lists a folder."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith("lightcoco."):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith("<frozen importlib")


def _source_of(path: str) -> str:
    with suppress(ValueError):
        return source_from_cache(path)
    return path


def _is_pipe(path: Any) -> bool:
    with suppress(OSError, ValueError):
        return stat.S_ISFIFO(os.stat(path).st_mode)
    return False


def _start_of(process: psutil.Process) -> float:
    """psutil's own figure can be a second out, since it rounds the time of booting."""
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (process.create_time() - psutil.boot_time())
    return time.time() - age + 0.02  # the kernel counts in hundredths
