"""The harness's three ways to run a fresh process: for its own figures, as a whole command, or as a job of ranks."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

import psutil

INSIDE = Path(__file__).resolve().with_name("inside")
PYTHON = [sys.executable]
LIGHTCOCO = [*PYTHON, "-m", "lightcoco"]
RUN = [*LIGHTCOCO, "run"]


class Sample(NamedTuple):
    """One process. Sizes are in MiB."""

    pid: int
    parent: int
    pss: float
    uss: float
    heap: float
    private_heap: float  # without what a forked worker still shares with its rank
    descriptors: int


def call(script: str, function: str, *arguments: Any, launcher: Sequence[Any] = PYTHON) -> Any:
    """What a function of a script in inside/ returns. Its arguments arrive as strings."""
    command = map(str, [*launcher, INSIDE / script, function, *arguments])
    return json.loads(subprocess.check_output(list(command)).splitlines()[-1])


@contextmanager
def started(command: Sequence[Any], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # which a launcher passes on to its ranks


def sampled(process: subprocess.Popen[bytes], interval: float = 0.05) -> Iterator[list[Sample]]:
    """Readings of a process and its descendants, until it ends."""
    while process.poll() is None:
        began, samples = time.process_time(), []
        root = psutil.Process(process.pid)
        for each in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error, OSError, KeyError):  # it ended while it was read
                samples.append(_sample(each))
        yield samples
        with suppress(subprocess.TimeoutExpired):
            # Reading PSS walks page tables: keep that to a fifth of a core.
            process.wait(max(interval, 4 * (time.process_time() - began)))


def _sample(process: psutil.Process) -> Sample:
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    sizes = {name: int(size) / 1024 for name, size in re.findall(r"(\w+): +(\d+) kB", text)}
    dirty, heap = sizes["Private_Dirty"], sizes["Anonymous"]
    uss = sizes["Private_Clean"] + dirty
    return Sample(process.pid, process.ppid(), sizes["Pss"], uss, heap, min(dirty, heap), process.num_fds())


def total_pss(samples: list[Sample]) -> float:
    return sum(sample.pss for sample in samples)


def run_whole(command: Sequence[Any], is_sampled: bool = True) -> dict[str, float]:
    """A command's time, and the peak PSS of all its processes."""
    began = time.perf_counter()
    with started(command, stdout=subprocess.DEVNULL) as process:
        figures = {"peak": max(map(total_pss, sampled(process, 0.03)), default=0)} if is_sampled else {}
        if process.wait():
            raise subprocess.CalledProcessError(process.returncode, command)
    return {**figures, "seconds": time.perf_counter() - began}


class Ranks:
    """Jobs of inside/ranks.py on one file. Their memory is counted above a job of so many empty `records`."""

    def __init__(self, options: argparse.Namespace, records: int, **settings: Any) -> None:
        self.limit = options.limit
        self.settings = {"ranks": options.ranks, "workers": options.workers, "records": records, **settings}

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--ranks", type=int, default=4)
        parser.add_argument("--workers", type=int, default=2, help="of each rank")
        parser.add_argument(
            "--limit",
            type=_mebibytes,
            default=0.75 * psutil.virtual_memory().available / 2**20,
            help="end a job whose PSS passes this (default: three quarters of the available memory)",
        )

    def run(self, holder: str, launcher: Sequence[str] = PYTHON, **changes: Any) -> dict[str, Any]:
        """`holder` names how the records are held: see inside/ranks.py."""
        settings = {**self.settings, **changes}
        empty = _run_empty(json.dumps({**settings, "holder": "empty"}), self.limit)
        figures = _run_ranks(json.dumps({**settings, "holder": holder}), self.limit, launcher)
        return {key: value - empty[key] if key in empty else value for key, value in figures.items()}


def _mebibytes(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([MG])(i?)B", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 6GiB or 500MB")
    return float(match[1]) * (1024 if match[3] else 1000) ** (2 if match[2] == "M" else 3) / 2**20


@lru_cache(maxsize=None)
def _run_empty(settings: str, limit: float) -> dict[str, float]:
    figures = _run_ranks(settings, limit, PYTHON)
    if "killed" in figures:
        raise SystemExit("--limit is below what the ranks need with no dataset at all")
    return {key: value for key, value in figures.items() if key not in ("first_batch", "per_second", "annotations")}


def _run_ranks(settings: str, limit: float, launcher: Sequence[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder, began, peak, are_done = Path(name), time.perf_counter(), 0.0, False
        # The folder is no argument, since `lightcoco run` knows a later start by its command.
        environment = {**os.environ, "RESULTS_FOLDER": name}
        with started([*launcher, INSIDE / "ranks.py", settings], env=environment, stdout=sys.stderr) as job:
            for samples in sampled(job):
                peak = max(peak, total_pss(samples))
                if peak > limit:
                    return {"peak": peak, "killed": f"killed after {time.perf_counter() - began:.0f} s"}
                if are_done:  # since before this reading, so it is the steady one
                    break
                are_done = len(list(folder.glob("*.json"))) == json.loads(settings)["ranks"]
            (folder / "measured").touch()
            if job.wait(120):
                raise subprocess.CalledProcessError(job.returncode, job.args)
        results = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    return {"peak": peak, **_steady(samples, results)}


def _steady(samples: list[Sample], results: list[dict[str, Any]]) -> dict[str, float]:
    peaks = {result["pid"]: result["peak"] for result in results}
    ranks = sorted((sample for sample in samples if sample.pid in peaks), key=lambda sample: peaks[sample.pid])
    workers = [sample for sample in samples if sample.parent in peaks] or ranks
    return {
        "steady": total_pss(samples),
        "rank_heap": max(sample.heap for sample in ranks),
        # Where only one rank has built, it is the one with the highest peak.
        "builder_heap": ranks[-1].heap,
        "others_heap": max(sample.heap for sample in ranks[:-1] or ranks),
        "worker_heap": max(sample.private_heap for sample in workers),
        "worker_uss": max(sample.uss for sample in workers),
        "descriptors": max(sample.descriptors for sample in ranks),
        "first_batch": max(result["first_batch"] for result in results),
        "per_second": sum(result["records"] for result in results) / max(result["epoch"] for result in results),
        "annotations": sum(result["annotations"] for result in results),
    }
