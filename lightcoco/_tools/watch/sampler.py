"""One reading of a process and its descendants, from Linux's /proc."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Sample(NamedTuple):
    """Sizes are in bytes."""

    pid: int
    parent: int
    name: str
    rss: int
    pss: int  # shared pages divided among their users, so it adds up over processes
    uss: int  # pages that no other process maps, files included
    anonymous: int  # heap and stacks: what the kernel cannot drop
    mapped: int  # resident pages of files and shared memory
    descriptors: int
    descriptor_limit: int
    private: int  # heap and stacks that no other process shares: leaks and copy-on-write both show here


def sample_process(process: psutil.Process) -> Sample:
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]
    sizes = {name: int(value.split()[0]) * 1024 for name, value in (line.split(":") for line in lines)}
    return Sample(
        pid=process.pid,
        parent=process.ppid(),
        name=process.name(),
        rss=sizes["Rss"],
        pss=sizes["Pss"],
        uss=sizes["Private_Clean"] + sizes["Private_Dirty"],
        anonymous=sizes["Anonymous"],
        mapped=sizes["Rss"] - sizes["Anonymous"],
        descriptors=process.num_fds(),
        descriptor_limit=process.rlimit(psutil.RLIMIT_NOFILE)[0],
        private=min(sizes["Private_Dirty"], sizes["Anonymous"]),
    )


def sample_tree(pid: int) -> list[Sample]:
    """The processes that are alive, the root first; nothing once it has ended."""
    samples = []
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            # A process that exits while it is read shows as missing, empty or forbidden.
            with suppress(psutil.Error, OSError, KeyError):
                samples.append(sample_process(process))
    return samples
