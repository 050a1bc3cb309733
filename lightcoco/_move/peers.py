"""Which processes of this node are one job, and which ranks may yet ask for a result. Each works it out alone."""

from __future__ import annotations

import multiprocessing
import os
import secrets
import sys
from contextlib import suppress
from typing import Mapping, NamedTuple

import psutil

from lightcoco._base import processes

# DeepSpeed passes a variable to other nodes only if its name starts with PYTHON, and does not quote its value.
JOB_VARIABLE = "PYTHON_LIGHTCOCO_JOB"
AWAITED = "awaited"  # see folders.py
_SET_BY_LAUNCHERS = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_LOCAL_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "WORLD_SIZE")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers a batch script and an interactive shell from here

_fully_started: set[str] = set()  # the launchers whose ranks this process has seen all at once


class Job(NamedTuple):
    name: str
    # Where a job is known only by variables, an unrelated one may have the same. But a job has each rank once.
    rank: str = ""
    task: str = ""  # tells apart those that claim one rank


class Peers(NamedTuple):
    me: str  # this process, or the script around it that the launcher has started
    others: list[str]
    launcher: str | None = None  # only if it has yet to start some of them
    total: int | None = None  # of all ranks, if the launcher says
    is_complete: bool = False  # whether these are known to be all


def this_job() -> Job:
    if token := os.environ.get(JOB_VARIABLE):
        return Job(*token.split("+"))
    if step := _slurm_step():
        return Job(step)
    if parent := multiprocessing_parent():
        return Job(_name_under(parent, os.environ.get("MASTER_PORT")))
    return _job_of_rank(str(os.getpid())) or Job(_name_under(os.getpid(), None))


def token_for_command() -> str:
    """A value of `JOB_VARIABLE` for a command: a job of its own, unless this process is one task of a launcher."""
    task, slurm_task = secrets.token_hex(16), os.environ.get("SLURM_PROCID")
    job = _job_of_rank(task) or Job(task)
    if step := _slurm_step():
        job = Job(step, f"{slurm_task}.{job.rank}", task) if slurm_task else Job(step)
    return "+".join(job)


def claims() -> dict[str, list[str]]:
    """Each place that this process has in its job, and what it goes by there. Who goes by none of that is another job.

    Two experiments in one shell may have the same variables, but each would claim the same rank or the same task.
    """
    job, parent, slurm_task = this_job(), multiprocessing_parent(), os.environ.get("SLURM_PROCID", "")
    found = {job.rank: [job.task or "any"]}
    launcher = None if parent else _launcher_of_rank()
    if _slurm_step() and slurm_task and JOB_VARIABLE not in os.environ:
        # A task is one program, with all that it starts.
        program = launcher.pid if launcher else parent or os.getpid()
        found[slurm_task] = [str(program), *(str(each.pid) for each in psutil.Process().parents())]
    if launcher and (inner := _job_of_rank(str(os.getpid()))) and inner != job:  # as torchrun below `lightcoco run`
        around = f"{job.rank}.{slurm_task}"
        found.update({f"{around}-launcher": [inner.name], f"{around}-{inner.rank}": [inner.task]})
    return found


def find() -> Peers:
    this = psutil.Process()
    launcher, count = _launcher_and_count(this)
    if launcher is None:
        return Peers(name_of(this), [name_of(each) for each in _without_a_launcher(this)])
    line = [this, *this.parents()]
    me = line[line.index(launcher) - 1] if launcher in line else this
    ranks = [each for each in launcher.children() if not _runs(each, "multiprocessing.resource_tracker")]
    ranks = [each for each in ranks if not (count and _is_bystander(each, me))]
    ranks += [launcher] if _runs_this_script(launcher) and not multiprocessing_parent() else []
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if (c10d and c10d.is_initialized()) or (count and len(ranks) >= count):
        _fully_started.add(name_of(launcher))
    is_started = name_of(launcher) in _fully_started
    starting = name_of(launcher) if count and not is_started else None
    others = [name_of(each) for each in ranks if each != me]
    return Peers(name_of(me), others, starting, count, is_started or bool(count))


def name_of(process: psutil.Process) -> str:
    """No other process has it, on any host or at any time."""
    return f"{process.pid}+{process.create_time() - psutil.boot_time():.2f}+{processes.pid_space()}"


def is_alive(name: str) -> bool:
    pid = int(name.partition("+")[0])
    with suppress(psutil.Error):
        return name_of(psutil.Process(pid)) == name and processes.is_alive(pid)
    return False


def is_loader_worker() -> bool:
    return getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)() is not None


def multiprocessing_parent() -> int | None:
    if parent := multiprocessing.parent_process():
        return parent.pid
    is_importing_main = getattr(multiprocessing.current_process(), "_inheriting", False)
    return os.getppid() if is_importing_main else None


def number_in(*variables: str) -> int:
    """The value of the first of these environment variables that holds a number, or 0."""
    return next((int(os.environ[each]) for each in variables if os.environ.get(each, "").isdigit()), 0)


def environment_of(process: psutil.Process) -> dict[str, str]:
    """As it was at the start, whatever the process has set since."""
    with suppress(psutil.Error):
        return process.environ()
    return {}


def _slurm_step() -> str | None:
    """A step of one task may be a shell, in which any number of jobs run."""
    step, tasks = os.environ.get("SLURM_STEP_ID", ""), number_in("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    is_job = step.isdigit() and int(step) < _FIRST_SPECIAL_STEP and tasks != 1
    return f"slurm-{os.environ.get('SLURM_JOB_ID')}.{step}" if is_job else None


def _job_of_rank(task: str) -> Job | None:
    """The job of a process that some other launcher has started as a rank."""
    launcher = _launcher_of_rank()
    if launcher is None:
        return None
    # One shell may launch several jobs, each with its own port. Lightning's first process picks its port late.
    name = _name_under(launcher.pid, None if _runs_this_script(launcher) else os.environ.get("MASTER_PORT"))
    return Job(name, ".".join(os.environ.get(each, "") for each in _SET_BY_LAUNCHERS), task)


def _name_under(launcher: int, port: str | None) -> str:
    return f"process-{launcher}-{processes.pid_space()}-{port}"


def _launcher_of_rank() -> psutil.Process | None:
    # The variables may have been set after the start, as Ray does, or be unreadable after `setproctitle`. Lightning's
    # first process sets them too, but for RANK, and is itself the launcher.
    has_number = "RANK" in os.environ or os.environ.get("LOCAL_RANK", "0") != "0"
    is_described = has_number and os.environ.get("MASTER_PORT") and "WORLD_SIZE" in os.environ
    this = psutil.Process()
    if not (_is_rank(os.environ) and (is_described or _is_rank(environment_of(this)))):
        return None
    launcher = this
    with suppress(psutil.Error):
        while (launcher is this or _is_rank(environment_of(launcher))) and (above := launcher.parent()):
            launcher = above
    return launcher


def _launcher_and_count(this: psutil.Process) -> tuple[psutil.Process | None, int | None]:
    if multiprocessing_parent():
        return this.parent(), None  # which may be a fork server
    if launcher := _launcher_of_rank():
        return launcher, number_in(*_LOCAL_COUNTS) or None
    if _slurm_step() and "SLURM_PTY_PORT" not in os.environ:  # under `srun --pty`, the other tasks have no input
        daemon = next((each for each in this.parents() if not _inherits(each, "SLURM_STEP_ID")), None)
        return daemon, None if number_in("SLURM_STEP_NUM_NODES") > 1 else number_in("SLURM_STEP_NUM_TASKS") or None
    return None, None


def _without_a_launcher(this: psutil.Process) -> list[psutil.Process]:
    """The ranks that this process has started, as Lightning's first does, or the others below one `lightcoco run`."""
    found = [each for each in this.children() if _is_rank(environment_of(each)) and not _runs(each, "multiprocessing.")]
    for each in parent.children() if JOB_VARIABLE in os.environ and (parent := this.parent()) else ():
        with suppress(psutil.Error):
            found += [each] if each != this and _inherits(each, JOB_VARIABLE) and each.exe() == this.exe() else []
    return found


def _is_bystander(process: psutil.Process, me: psutil.Process) -> bool:
    """Such as a logger that the launcher has started. An environment that `setproctitle` has wiped tells nothing."""
    if _runs(process, "multiprocessing.forkserver"):  # ranks that it forks have it as their launcher
        return True
    is_marked = [_is_rank(environment_of(each)) or _inherits(each, "SLURM_STEP_ID") for each in (me, process)]
    return is_marked == [True, False] and "PATH" in environment_of(process)


def _is_rank(environment: Mapping[str, str]) -> bool:
    return any(name in environment for name in _SET_BY_LAUNCHERS) and environment.get("WORLD_SIZE") != "1"


def _inherits(process: psutil.Process, variable: str) -> bool:
    return variable in os.environ and environment_of(process).get(variable) == os.environ[variable]


def _runs_this_script(launcher: psutil.Process) -> bool:
    """Whether the launcher is a rank too. torchrun names the script as well, but it sets RANK."""
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)
    names = {os.path.basename(sys.argv[0]), module}
    return "RANK" not in os.environ and not names.isdisjoint(map(os.path.basename, _command_of(launcher)[1:]))


def _runs(process: psutil.Process, module: str) -> bool:
    return any(f"from {module}" in word for word in _command_of(process))


def _command_of(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):
        return process.cmdline()
    return []
