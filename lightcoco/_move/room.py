"""How much more memory this process may take: on the machine, in its cgroups, and in its Slurm job."""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from pathlib import Path
from typing import Iterator

import psutil

from lightcoco._move.peers import environment_of, number_in

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_memory() -> int:
    limits = list(_limits_of_cgroups())
    # Without a cgroup, Slurm may poll the job's processes, and kill the job when they are over its limit.
    if (granted := _granted_by_slurm()) and all(limit > granted for limit, _ in limits):
        limits.append((granted, _used_by_slurm_job()))
    return min([psutil.virtual_memory().available, *(limit - used for limit, used in limits)])


def _limits_of_cgroups() -> Iterator[tuple[int, int]]:
    """Each limit, with how much of it is used. The page cache does not count, since the kernel can drop it."""
    for line in _text_of(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2. Past `memory.high`, a process is all but stopped
            top, limit_files, used_keys = _CGROUPS, ["memory.max", "memory.high"], ("anon", "shmem")
        elif "memory" in controllers.split(","):
            top, limit_files, used_keys = _CGROUPS / "memory", ["memory.limit_in_bytes"], ("total_rss", "total_shmem")
        else:
            continue
        for group in (Path(path), *Path(path).parents):
            folder = top / str(group).lstrip("/")
            stat = dict(map(str.split, _text_of(folder / "memory.stat").splitlines()))
            # A container does not see its parents' folders, but version 1 gives the least of their limits.
            limits = [stat.get("hierarchical_memory_limit", ""), *(_text_of(folder / name) for name in limit_files)]
            used = sum(int(stat.get(key, 0)) for key in used_keys)
            yield from ((int(limit), used) for limit in limits if limit.isdigit())  # "max" is no limit


def _text_of(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _granted_by_slurm() -> int:
    """On this node, or 0 for no limit. Slurm's variables are in MiB, and `--mem=0` asks for all that the node has."""
    return (number_in("SLURM_MEM_PER_NODE") or number_in("SLURM_MEM_PER_CPU") * number_in("SLURM_CPUS_ON_NODE")) << 20


def _used_by_slurm_job() -> int:
    """As Slurm counts by default: each process's resident pages, shared or not."""
    used, job = 0, os.environ.get("SLURM_JOB_ID")
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid == os.getpid() or (job and _slurm_job_of(process) == job):
                used += process.memory_info().rss
    return used


@functools.lru_cache(maxsize=1 << 14)  # a waiting rank asks about every process, five times a second
def _slurm_job_of(process: psutil.Process) -> str | None:
    return environment_of(process).get("SLURM_JOB_ID")
