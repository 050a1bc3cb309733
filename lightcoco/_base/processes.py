"""Telling whether another process still lives."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil
import xxhash

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def boot_id() -> str:
    """It changes whenever this machine starts."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else str(psutil.boot_time())


def pid_space() -> str:
    """Equal for processes that see the same process ids. Containers may share a host name without that."""
    parts = [socket.gethostname(), str(os.getuid())]  # /proc may hide another user's processes
    with suppress(OSError):
        parts += [os.readlink("/proc/self/ns/pid"), _BOOT_ID.read_text()]
    return xxhash.xxh32_hexdigest(repr(parts).encode())


def is_alive(pid: int) -> bool:
    """A killed process keeps its pid until its parent has asked how it ended."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
