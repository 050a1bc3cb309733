"""Which processes of this node are one job. Each works it out alone."""

from __future__ import annotations

import multiprocessing
import os
from contextlib import suppress

import psutil

JOB_VARIABLE = "_LIGHTCOCO_JOB"
_SET_BY_LAUNCHERS = {"RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"}
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers a batch script and an interactive shell from here


def job_name() -> str:
    if token := os.environ.get(JOB_VARIABLE):
        return f"token {token}"
    if step := _slurm_step():
        return f"slurm {step}"
    launcher = _launcher()
    # One shell may launch several jobs. But Lightning's launcher is rank 0, which picks its port late.
    port = None if _is_a_rank_too(launcher) else os.environ.get("MASTER_PORT")
    return f"process {launcher.pid} {_pid_namespace()} {port}"


def _slurm_step() -> str | None:
    """A step of one task may be a shell, in which any number of jobs run."""
    step = os.environ.get("SLURM_STEP_ID", "")
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS")
    is_job = step.isdigit() and int(step) < _FIRST_SPECIAL_STEP and tasks != "1"
    return f"{os.environ.get('SLURM_JOB_ID')}.{step}" if is_job else None


def _launcher() -> psutil.Process:
    process = psutil.Process()
    with suppress(psutil.Error):
        if parent := multiprocessing.parent_process():
            return psutil.Process(parent.pid)
        if getattr(multiprocessing.current_process(), "_inheriting", False):  # still importing the main module
            return process.parent() or process
        while _was_started_as_rank(process) and (above := process.parent()):
            process = above
    return process


def _was_started_as_rank(process: psutil.Process) -> bool:
    environment = process.environ()  # as it was at the start, whatever the process has set since
    return not _SET_BY_LAUNCHERS.isdisjoint(environment) and environment.get("WORLD_SIZE") != "1"


def _is_a_rank_too(launcher: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return multiprocessing.parent_process() is None and _program(launcher) == _program(psutil.Process())
    return False


def _program(process: psutil.Process) -> list[str]:
    return [os.path.basename(word) for word in process.cmdline()[1:] if not word.startswith("-")][:1]


def _pid_namespace() -> int | None:
    """Containers that share a cache directory may well have the same process ids."""
    with suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return None
