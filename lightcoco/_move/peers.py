"""The other ranks of this node, which may yet ask for what this one has built.

A folder is kept for a process by an empty file in `awaited/`, which has its name and counts while it lives.
"""

from __future__ import annotations

import glob
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from lightcoco._move import job

AWAITED = "awaited"
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "WORLD_SIZE")
_OUT_OF_SIGHT_SECONDS = 86400  # for which a process of another host or container is taken to live

_fully_started: set[str] = set()  # the launchers whose ranks this process has seen all at once


class Peers(NamedTuple):
    me: str  # this process, or the script around it that the launcher has started
    others: list[str]
    launcher: str | None = None  # only if it has yet to start some of them
    total: int | None = None  # of all ranks, if the launcher says
    is_complete: bool = False  # whether these are known to be all


def find() -> Peers:
    this = psutil.Process()
    launcher, count = _launcher_and_count(this)
    if launcher is None:
        return Peers(name_of(this), [name_of(each) for each in _without_a_launcher(this)])
    line = [this, *this.parents()]
    me = line[line.index(launcher) - 1] if launcher in line else this
    ranks = [each for each in launcher.children() if not _runs(each, "multiprocessing.resource_tracker")]
    ranks = [each for each in ranks if not (count and _is_bystander(each, me))]
    ranks += [launcher] if job.runs_this_script(launcher) and not job.multiprocessing_parent() else []
    if _has_process_group() or (count and len(ranks) >= count):
        _fully_started.add(name_of(launcher))
    is_started = name_of(launcher) in _fully_started
    starting = name_of(launcher) if count and not is_started else None
    return Peers(
        name_of(me), [name_of(each) for each in ranks if each != me], starting, count, is_started or bool(count)
    )


def _launcher_and_count(this: psutil.Process) -> tuple[psutil.Process | None, int | None]:
    if job.multiprocessing_parent():
        return this.parent(), None  # which may be a fork server
    if launcher := job.launcher_of_rank():
        return launcher, _number(*_LOCAL_COUNTS)
    if job.slurm_step() and "SLURM_PTY_PORT" not in os.environ:  # under `srun --pty`, the other tasks have no input
        daemon = next((each for each in this.parents() if not _inherits(each, "SLURM_STEP_ID")), None)
        return daemon, None if _number("SLURM_STEP_NUM_NODES") not in (None, 1) else _number("SLURM_STEP_NUM_TASKS")
    return None, None


def _is_bystander(process: psutil.Process, me: psutil.Process) -> bool:
    """Such as a logger that the launcher has started. An environment that `setproctitle` has wiped tells nothing."""

    def is_marked(each: psutil.Process) -> bool:
        return job.was_started_as_rank(each) or ("SLURM_STEP_ID" in os.environ and _inherits(each, "SLURM_STEP_ID"))

    if _runs(process, "multiprocessing.forkserver"):  # ranks that it forks have it as their launcher
        return True
    with suppress(psutil.Error):
        return is_marked(me) and not is_marked(process) and "PATH" in process.environ()
    return False


def _without_a_launcher(this: psutil.Process) -> list[psutil.Process]:
    """The ranks that this process has started, as Lightning's first does, or the others below one `lightcoco run`."""
    found = [each for each in this.children() if job.was_started_as_rank(each) and not _runs(each, "multiprocessing.")]
    for each in parent.children() if job.JOB_VARIABLE in os.environ and (parent := this.parent()) else ():
        with suppress(psutil.Error):
            found += [each] if each != this and _inherits(each, job.JOB_VARIABLE) and each.exe() == this.exe() else []
    return found


def _number(*variables: str) -> int | None:
    return next((int(os.environ[each]) for each in variables if os.environ.get(each, "").isdigit()), None)


def _inherits(process: psutil.Process, variable: str) -> bool:
    with suppress(psutil.Error):
        return process.environ().get(variable) == os.environ[variable]
    return False


def _runs(process: psutil.Process, module: str) -> bool:
    with suppress(psutil.Error):
        return any(f"from {module}" in word for word in process.cmdline())
    return False


def _has_process_group() -> bool:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    return c10d is not None and c10d.is_initialized()


def name_of(process: psutil.Process) -> str:
    """No other process has it, on any host or at any time."""
    return f"{process.pid}+{process.create_time() - psutil.boot_time():.2f}+{_pid_space()}"


def _pid_space() -> str:
    return f"{job.pid_namespace()}+{job.boot_id()}"


def is_alive(name: str) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(int(name.partition("+")[0]))
        return name_of(process) == name and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_awaited(folder: Path) -> bool:
    """By its own `awaited/`, or by a link to that of another folder."""
    for mark in map(Path, glob.glob(f"{glob.escape(str(folder))}/{AWAITED}*/*")):
        with suppress(FileNotFoundError):
            is_in_sight = mark.name.endswith(_pid_space())
            if is_alive(mark.name) if is_in_sight else time.time() - mark.stat().st_mtime < _OUT_OF_SIGHT_SECONDS:
                return True
    return False


def await_no_more(node: Path) -> None:
    """This process is ending. Two that end together would otherwise each leave the folders for the other."""
    for mark in node.glob(f"*/{AWAITED}/{name_of(psutil.Process())}"):
        mark.unlink(missing_ok=True)
