"""What the processes of a node tell one another about their builds, and what is remembered of them for the next start.

The board is one small JSON file under a lock. It is not in the cache directory, which may be remote, read-only or gone.

    builds   by pid, each process that is building or waits to
    jobs     by name, the pids of each job, and a record for each of its builders: its size, and the log's notes
"""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Dict, Iterator, TextIO

import xxhash

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import user_cache
from lightcoco._base.processes import is_alive, pid_space
from lightcoco._move import folders, peers

Record = Dict[str, Any]

SMALL_BUILD_BYTES = 16 * log.MIB  # a build of this size never has to wait
_TOGETHER_SECONDS = 600  # within which the nodes of one job start
_REMEMBERED_SECONDS = 90 * 86400
_LOCK_SECONDS = 5.0  # a running process holds the lock for milliseconds
# /tmp is local, and the same for all ranks. TMPDIR need be neither.
_TEMPORARY = Path("/tmp" if os.access("/tmp", os.W_OK) else os.environ.get("TMPDIR", "/tmp"))

_lock = threading.RLock()  # the file's lock does not keep out this process's other threads
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_leases: dict[tuple[int, Path], folders.Lease] = {}  # by pid and cache directory
measured_here: set[str] = set()  # the builders that this process has finished
_command = list(sys.argv)  # as it is now, since the script may change its arguments and its folder
with suppress(OSError):  # the working directory may have been deleted
    _command.append(os.getcwd())


class Board:
    def __init__(self, folder: Path, builds: Record, jobs: Record) -> None:
        self.folder = folder
        self.builds = {pid: build for pid, build in builds.items() if is_alive(int(pid))}
        self.jobs = {name: job for name, job in jobs.items() if any(map(is_alive, job["pids"]))}
        self.job_name = peers.this_job().name
        self.job = self.jobs.setdefault(self.job_name, {"pids": [], "builders": {}})
        if os.getpid() not in self.job["pids"]:
            self.job["pids"] = [*self.running_pids(), os.getpid()]

    def running_pids(self) -> list[int]:
        """The processes of this job that have begun any build or large load."""
        return list(filter(is_alive, self.job["pids"]))

    def record(self, key: str) -> Record:
        return self.job["builders"].setdefault(key, {})

    def cost(self, key: str, job_name: str | None = None) -> tuple[int, float] | None:
        """The bytes and seconds that a builder is expected to take, if any process has measured it."""
        record = self.jobs.get(job_name or self.job_name, {"builders": {}})["builders"].get(key, {})
        known = [record[name] for name in ("measured", "remembered") if name in record]
        return (max(size for size, _ in known), max(seconds for _, seconds in known)) if known else None


@contextmanager
def open_board() -> Iterator[Board]:
    """Raises an OSError or a LightCocoError if the temporary folder cannot be used."""
    with _lock:
        key = (os.getpid(), user_cache())
        is_first = key not in _leases
        if is_first or not _leases[key].folder.exists():
            _leases[key] = folders.Lease(_folder())
        with _locked(_leases[key].folder / "board.json") as file:
            contents = _parsed(text := file.read())
            board = Board(_leases[key].folder, contents.get("builds", {}), contents.get("jobs", {}))
            if is_first:
                for builder, cost in _take_remembered().items():
                    board.record(builder)["remembered"] = cost
                folders.at_exit(_remember)
            yield board
            file.seek(0)  # it is not emptied first, since ext4 would then write it to the disk each time
            file.write(json.dumps({"builds": board.builds, "jobs": board.jobs}).ljust(len(text)))


def _folder() -> Path:
    """One for the jobs that share a cache directory, and see one another's pids. Those of killed jobs are removed."""
    top = _TEMPORARY / f"lightcoco-turns-{os.geteuid()}"
    top.mkdir(mode=0o700, exist_ok=True)
    folders.check_private(top, "Remove it")
    folders.tidy(top)
    return top / xxhash.xxh3_64_hexdigest(ascii([pid_space(), user_cache()]).encode())


@contextmanager
def _locked(path: Path) -> Iterator[TextIO]:
    """A holder that has been stopped is left with a file that nobody reads any more. The others go on with a copy."""
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            deadline = time.monotonic() + _LOCK_SECONDS
            while not (is_locked := folders.try_lock(file)) and time.monotonic() < deadline:
                time.sleep(0.002)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                continue
            if is_locked:
                yield file
                return
            log.warn(f"a process that seems to be stopped holds {path}. Turns go on without it")
            copy = path.with_name(f"{os.getpid()}.json")
            copy.write_bytes(path.read_bytes())
            copy.replace(path)


def _parsed(text: str) -> Record:
    try:
        return json.JSONDecoder().decode(text)  # not `json.loads`, which a program may have patched
    except ValueError:  # it is new, or its writer was killed
        return {}


def _sizes_file() -> Path:
    return folders.private_folder(folders.SIZES) / xxhash.xxh3_64_hexdigest(ascii(_command).encode())


def _take_remembered() -> Record:
    """The costs of this command's last run. They are marked as taken, so a job that is killed measures afresh."""
    with suppress(OSError, LightCocoError):
        path = _sizes_file()
        remembered = _parsed(path.read_text())
        host, when = remembered.setdefault("taken", [socket.gethostname(), None])
        if when is None:
            path.write_text(json.dumps({**remembered, "taken": [host, time.time()]}))
        if when is None or (host != socket.gethostname() and time.time() - when < _TOGETHER_SECONDS):
            return remembered.get("costs", {})
    return {}


def _remember() -> None:
    with open_board() as board:
        if board.builds.get(str(os.getpid())):
            return
        costs = {key: board.record(key).get("measured") for key in measured_here}
        costs = {key: cost for key, cost in costs.items() if cost and (cost[0] > SMALL_BUILD_BYTES or cost[1] > 1)}
        if costs:
            path = _sizes_file()
            for old in path.parent.iterdir():
                if time.time() - old.stat().st_mtime > _REMEMBERED_SECONDS:
                    old.unlink()
            path.write_text(json.dumps({"costs": costs}))
