"""Which processes of this node are one job. Each works it out alone."""

from __future__ import annotations

import multiprocessing
import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# DeepSpeed passes a variable to other nodes only if its name starts with PYTHON, and does not quote its value.
JOB_VARIABLE = "PYTHON_LIGHTCOCO_JOB"
_SET_BY_LAUNCHERS = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers a batch script and an interactive shell from here


class Job(NamedTuple):
    name: str
    # Where a job is known only by variables, an unrelated one may have the same. But a job has each rank once.
    rank: str = ""
    task: str = ""  # tells apart those that claim one rank


def this_job() -> Job:
    if token := os.environ.get(JOB_VARIABLE):
        return Job(*token.split("+"))
    if step := slurm_step():
        return Job(step)
    if parent := multiprocessing_parent():
        return Job(_name_under(parent, os.environ.get("MASTER_PORT")))
    return _job_of_rank(str(os.getpid())) or Job(_name_under(os.getpid(), None))


def token_for_command() -> str:
    """A value of `JOB_VARIABLE` for a command: a job of its own, unless this process is one task of a launcher."""
    task, step = secrets.token_hex(16), slurm_step()
    job = _job_of_rank(task) or Job(task)
    if step:
        job = Job(step, f"{_slurm_task()}.{job.rank}", task) if _slurm_task() else Job(step)
    return "+".join(job)


def claims() -> dict[str, list[str]]:
    """Each place that this process has in its job, and what it goes by there. Who goes by none of that is another job.

    Two experiments in one shell may have the same variables, but each would claim the same rank or the same task.
    """
    job, parent = this_job(), multiprocessing_parent()
    found = {job.rank: [job.task or "any"]}
    launcher = None if parent else launcher_of_rank()
    if slurm_step() and _slurm_task() and JOB_VARIABLE not in os.environ:
        # A task is one program, with all that it starts.
        program = launcher.pid if launcher else parent or os.getpid()
        found[_slurm_task()] = [str(program), *(str(each.pid) for each in psutil.Process().parents())]
    if launcher and (inner := _job_of_rank(str(os.getpid()))) and inner != job:  # as torchrun below `lightcoco run`
        around = f"{job.rank}.{_slurm_task()}"
        found.update({f"{around}-launcher": [inner.name], f"{around}-{inner.rank}": [inner.task]})
    return found


def slurm_step() -> str | None:
    """A step of one task may be a shell, in which any number of jobs run."""
    step = os.environ.get("SLURM_STEP_ID", "")
    tasks = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS")
    is_job = step.isdigit() and int(step) < _FIRST_SPECIAL_STEP and tasks != "1"
    return f"slurm-{os.environ.get('SLURM_JOB_ID')}.{step}" if is_job else None


def _slurm_task() -> str:
    return os.environ.get("SLURM_PROCID", "")


def multiprocessing_parent() -> int | None:
    if parent := multiprocessing.parent_process():
        return parent.pid
    is_importing_main = getattr(multiprocessing.current_process(), "_inheriting", False)
    return os.getppid() if is_importing_main else None


def _job_of_rank(task: str) -> Job | None:
    """The job of a process that some other launcher has started as a rank."""
    launcher = launcher_of_rank()
    if launcher is None:
        return None
    # One shell may launch several jobs, each with its own port. Lightning's first process picks its port late.
    name = _name_under(launcher.pid, None if runs_this_script(launcher) else os.environ.get("MASTER_PORT"))
    return Job(name, ".".join(os.environ.get(each, "") for each in _SET_BY_LAUNCHERS), task)


def launcher_of_rank() -> psutil.Process | None:
    if not _is_rank(os.environ):
        return None
    port = os.environ.get("MASTER_PORT")
    launcher = psutil.Process()
    # The variables may have been set after the start, as Ray does, or be unreadable after `setproctitle`. Lightning's
    # first process sets them too, but for RANK, and is itself the launcher.
    is_described = "RANK" in os.environ or os.environ.get("LOCAL_RANK", "0") != "0"
    if not (was_started_as_rank(launcher) or (is_described and port and "WORLD_SIZE" in os.environ)):
        return None
    with suppress(psutil.Error):
        launcher = launcher.parent() or launcher
        while was_started_as_rank(launcher) and (above := launcher.parent()):
            launcher = above
    return launcher


def _is_rank(environment: os._Environ[str] | dict[str, str]) -> bool:
    return any(name in environment for name in _SET_BY_LAUNCHERS) and environment.get("WORLD_SIZE") != "1"


def was_started_as_rank(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return _is_rank(process.environ())  # as it was at the start, whatever the process has set since
    return False


def runs_this_script(launcher: psutil.Process) -> bool:
    """Whether the launcher is a rank too. torchrun names the script as well, but it sets RANK."""
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)
    names = {os.path.basename(sys.argv[0]), module}
    with suppress(psutil.Error):
        is_named = not names.isdisjoint(map(os.path.basename, launcher.cmdline()[1:]))
        return is_named and "RANK" not in os.environ
    return False


def _name_under(launcher: int, port: str | None) -> str:
    return f"process-{launcher}-{pid_namespace()}-{port}"


def boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def pid_namespace() -> int | None:
    """Containers that share a cache directory may well have the same process ids."""
    with suppress(OSError):
        return os.stat("/proc/self/ns/pid").st_ino
    return None
