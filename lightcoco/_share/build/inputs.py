"""What a build depended on, and whether any of it has changed since."""

from __future__ import annotations

import os
import pickle
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import psutil
import xxhash

from lightcoco._base.imports import after_import
from lightcoco._base.paths import PathLike
from lightcoco._base.version import __version__
from lightcoco._share.build import metadata, tripwires
from lightcoco._share.call import Call
from lightcoco._share.fingerprint import Fingerprint
from lightcoco._share.privacy import open_own

INPUTS = "inputs"
_VARIABLE = "environment variable"
_NOT_DATA = ("/proc/", "/sys/", "/dev/null", "/dev/urandom", "/dev/tty")


def _file_stamp(path: str) -> Any:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _folder_stamp(path: str) -> Any:
    return xxhash.xxh3_128_digest(b"/".join(sorted(os.listdir(os.fsencode(path)))))


def _tree_stamp(path: str) -> Any:
    if not os.path.isdir(path):
        return _file_stamp(path)
    files = sorted(os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return xxhash.xxh3_128_digest(ascii([(file, _stamp("file", file)) for file in files]).encode())


def _variable_stamp(name: str) -> Any:
    return Fingerprint(os.environ.get(name)).digest  # not the value, which may be a secret


_PATH_STAMPS = {"file": _file_stamp, "folder": _folder_stamp, "dependency": _tree_stamp, "module": _file_stamp}
_STAMPS: dict[str, Any] = {**_PATH_STAMPS, _VARIABLE: _variable_stamp, "metadata": metadata.stamp}


def _stamp(kind: str, path: str) -> Any:
    try:
        return _STAMPS[kind](path)
    except OSError:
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

    def summary(self) -> str:
        kinds = [kind for kind, _ in self.stamps]
        return (
            f"files read ({kinds.count('file')}), folders listed ({kinds.count('folder')}), depends_on "
            f"({kinds.count('dependency')}), modules ({kinds.count('module')}), environment variables read "
            f"({kinds.count(_VARIABLE)}), the arguments, the globals that it names, the working directory and versions"
        )


def _module_files() -> dict[str, str]:
    # Not getattr, which makes a lazy module import itself.
    scopes = {
        name: object.__getattribute__(each, "__dict__")
        for name, each in list(sys.modules.items())
        if isinstance(each, type(sys))
    }
    return {name: scope["__file__"] for name, scope in scopes.items() if isinstance(scope.get("__file__"), str)}


class Watch:
    """Notes what this process reads from now on, and what its forks read, as those of a pool do."""

    def __init__(self, folder: Path, depends_on: Sequence[PathLike]) -> None:
        self._folder = folder
        self._log = open(folder / "reads", "a+b", buffering=0)  # noqa: SIM115
        self._log.truncate(0)
        self._seen: set[tuple[str, str]] = set()
        self._loaded = set(_module_files().values())
        self._is_on = True
        for path in depends_on:
            self._note("dependency", path)
        sys.addaudithook(self._audit)
        tripwires.on_environment(partial(self._note_name, _VARIABLE))
        metadata.on_read(partial(self._note_name, "metadata"))
        after_import("lightcoco._open", self._watch_sources)

    def _watch_sources(self, module: Any) -> None:
        """A file whose store is current is never opened, yet the builder depends on it."""
        original = module.local_source

        def local_source(name: Any) -> Any:
            source = original(name)
            if not source.path.is_dir():
                self._note("file", source.path)
            return source

        module.local_source = local_source

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on or event not in ("open", "os.listdir", "os.scandir") or isinstance(arguments[0], int):
            return
        if sys._getframe(1).f_globals.get("__name__", "").startswith(("importlib._bootstrap", "_frozen_importlib")):
            return  # modules are checked as such
        if event != "open":
            self._note("folder", arguments[0] or ".")
        elif arguments[2] & os.O_ACCMODE != os.O_WRONLY and not arguments[2] & (
            os.O_TRUNC | os.O_EXCL | os.O_DIRECTORY
        ):
            self._note("file", arguments[0])

    def _note(self, kind: str, path: Any) -> None:
        path = os.path.join(os.getcwd(), os.fsdecode(path))
        if not path.startswith((*_NOT_DATA, str(self._folder))):
            self._note_name(kind, path)

    def _note_name(self, *key: Any) -> None:
        if self._is_on and key not in self._seen:
            self._seen.add(key)
            self._log.write(pickle.dumps((key, _stamp(*key))))

    def stop(self) -> None:
        self._is_on = False

    def _stamps_when_read(self) -> dict[tuple[str, str], Any]:
        self.stop()
        stamps: dict[tuple[str, str], Any] = {}
        with open_own(self._folder / "reads") as log:
            while log.peek(1):  # type: ignore[attr-defined]
                stamps.setdefault(*pickle.load(log))
        return stamps

    def stamps_now(self) -> dict[tuple[str, str], Any]:
        """Another rank finds files as the builder has left them, and its own variables as the builder found them."""
        return {key: _stamp(*key) if key[0] in _PATH_STAMPS else was for key, was in self._stamps_when_read().items()}

    def write_inputs(self, call: Call) -> None:
        stamps = self._stamps_when_read()
        modules, started = _module_files(), _start_of(psutil.Process(os.getppid()))
        for path in modules.values():
            stamp = _stamp("module", path)
            # A file that was saved after the rank started may hold other code than the rank has loaded.
            is_doubtful = stamp and path in self._loaded and started < stamp[1] / 1e9 <= time.time()
            stamps["module", path] = "unknown" if is_doubtful else stamp
        inputs = Inputs(time.time(), _settings(call), stamps, modules, call.scope.digests)
        (self._folder / INPUTS).write_bytes(pickle.dumps(inputs))


def _start_of(process: psutil.Process) -> float:
    """psutil's own figure can be a second out, since it rounds the time of booting."""
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (process.create_time() - psutil.boot_time())
    return time.time() - age + 0.02  # the kernel counts in hundredths
