"""How a measured process times itself and answers the harness. It imports nothing that would change a figure."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, Callable


def memory(field: str, process: Any = "self") -> float:
    """A line of /proc/PID/status, in MiB."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024


class Stopwatch:
    """Counts from where the process stands now. The peak includes the mapped pages that were read."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # which resets VmHWM
        self.resident, self.clock, self.cpu = memory("VmRSS"), time.perf_counter(), time.process_time()

    def read(self) -> dict[str, Any]:
        seconds, cpu_seconds = time.perf_counter() - self.clock, time.process_time() - self.cpu
        return {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak": memory("VmHWM") - self.resident}


def measured(work: Callable[[], Any]) -> dict[str, Any]:
    """The figures of `work`, and a digest of what it returns."""
    stopwatch = Stopwatch()
    result = work()
    return {**stopwatch.read(), "result": digest(result)}


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def answer(functions: dict[str, Any]) -> None:
    """Call the function that the command line names, and print its result as JSON."""
    with redirect_stdout(None):
        result = functions[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(result), flush=True)
    os._exit(0)  # freeing millions of objects would take seconds
