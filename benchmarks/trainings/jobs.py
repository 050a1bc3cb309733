"""What train.py and data.py share: their options, and running a command with and without lightcoco."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence

sys.path.append(str(Path(__file__).resolve().parents[1]))

import harness
import processes

INSIDE = Path(__file__).resolve().with_name("inside")
ROOT = INSIDE.parents[2]
_TIMEOUT_SECONDS = 900
_SAMPLING_SECONDS = 0.2

_HEADER = ["", "Peak PSS of the job (MiB)", "First batch (s)", "Heap of a rank (MiB)"]


class JobFailed(Exception):
    pass


class Result(NamedTuple):
    started: float  # by the clock
    peak: float  # the PSS of all its processes, in MiB
    records: list[list[Any]]  # a kind, a rank and a value each, from inside/probes.py

    def by_rank(self, kind: str) -> list[list[Any]]:
        ranks = sorted({rank for each, rank, _ in self.records if each == kind})
        return [[value for *key, value in self.records if key == [kind, rank]] for rank in ranks]

    def seconds_to_first_batch(self) -> float:
        """Of the slowest rank."""
        return max(times[0] for times in self.by_rank("time of first batch")) - self.started

    def heap_growth(self, start: Result) -> list[float]:
        """Of each rank, from where `start` was about to read the annotations to this job's first batch."""
        pairs = zip(start.by_rank("heap before"), self.by_rank("heap at first batch"))
        return [after[0] - before[0] for before, after in pairs]


class Project:
    """One stack's Python and checkout, and its part of the work folder."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        python, *checkout = getattr(options, name)
        self.name = name
        self.python = os.path.abspath(shutil.which(python) or python)
        self.checkout = Path(*checkout).resolve() if checkout else INSIDE
        self.lightcoco = options.lightcoco.resolve()
        self.folder = options.work.resolve() / name.partition("-")[0]  # a variant shares the plain job
        self.datasets = self.folder / "datasets"

    def prepare(self, write: Callable[[Project, int], None], images: int) -> None:
        """Write the dataset, unless one of this size is there. That drops all earlier results."""
        stamp = self.folder / f"written-{images}"
        if not stamp.exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self.datasets.mkdir(parents=True)
            (self.folder / "Ultralytics").mkdir()
            (self.folder / "Ultralytics/Arial.ttf").touch()  # it would download this, for plots that are turned off
            write(self, images)
            stamp.touch()

    def ask(self, code: str) -> Any:
        """The JSON that `code` prints last, in this stack's Python."""
        output = subprocess.check_output([self.python, "-c", code], cwd=self.folder, env=self._environment())
        return json.loads(output.splitlines()[-1])

    def plain(self, arguments: Sequence[Any], **variables: str) -> Result:
        saved = self.folder / "plain/measured.json"
        if not saved.exists():
            result = self.without_lightcoco(self._empty("plain"), "plain", arguments, **variables)
            saved.write_text(json.dumps(result))
        return Result(*json.loads(saved.read_text()))

    def under_lightcoco(self, arguments: Sequence[Any], **variables: str) -> Result:
        return self.with_lightcoco(["-m", "lightcoco", "run", *arguments], **variables)

    def with_lightcoco(self, arguments: Sequence[Any], **variables: str) -> Result:
        """A first start: it finds no store."""
        cache = self.folder / "cache"
        for store in [cache, *self.datasets.rglob("*.lightcoco")]:
            shutil.rmtree(store, ignore_errors=True)
        environment = {**self._environment(self.lightcoco), "LIGHTCOCO_CACHE": str(cache), **variables}
        return self._run(self._empty("lightcoco"), "lightcoco", arguments, environment)

    def without_lightcoco(self, folder: Path, name: str, arguments: Sequence[Any], **variables: str) -> Result:
        environment = {**self._environment(), "TRAININGS_WITHOUT_LIGHTCOCO": "1", **variables}
        return self._run(folder, name, arguments, environment)

    def _empty(self, name: str) -> Path:
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "datasets").symlink_to(self.datasets)
        return folder

    def _environment(self, *paths: Path) -> dict[str, str]:
        # A checkout of detectron2 gives only its script and configs: the package must be the compiled one.
        checkout = [] if self.name == "detectron2" else [self.checkout]
        return {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, [INSIDE, *checkout, *paths])),
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "MKL_NUM_THREADS": "1",
            "MASTER_ADDR": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "HF_HUB_OFFLINE": "1",
            "YOLO_OFFLINE": "1",  # no telemetry and no update check
            "YOLO_AUTOINSTALL": "0",
            "YOLO_CONFIG_DIR": str(self.folder),
            "ULTRALYTICS_API_KEY": "",
            "TRAININGS_RECORDS": os.devnull,
        }

    def _run(self, folder: Path, name: str, arguments: Sequence[Any], environment: dict[str, str]) -> Result:
        log, records = folder / f"{name}.log", folder / f"{name}.jsonl"
        records.write_text("")
        environment["TRAININGS_RECORDS"] = str(records)
        started, peak = time.time(), 0.0
        with open(log, "w") as output, processes.started(
            [self.python, *arguments], cwd=folder, env=environment, stdout=output, stderr=output
        ) as job:
            for samples in processes.sampled(job, _SAMPLING_SECONDS):
                if time.time() - started > _TIMEOUT_SECONDS:
                    raise JobFailed(f"timed out: see {log}")
                peak = max(peak, processes.total_pss(samples))
        seconds = time.time() - started
        messages = re.findall(r"lightcoco: .*", log.read_text(errors="replace"))
        print(f"{self.name}, {name}: {seconds:.0f} s", *messages, sep="\n    ", flush=True)
        result = Result(started, peak, [json.loads(line) for line in records.read_text().splitlines()])
        # YOLOX logs an exception, and then exits with 0.
        if job.returncode or "An error has been caught" in log.read_text(errors="replace"):
            raise JobFailed(f"failed: see {log}")
        return result


def costs(plain: Result, ours: Result, heaps_start: Result) -> list[str]:
    """The cells of a row. Our heaps are counted from where `heaps_start` was about to read the annotations."""
    return [
        f"{plain.peak:,.0f} → {ours.peak:,.0f}",
        f"{plain.seconds_to_first_batch():.1f} → {ours.seconds_to_first_batch():.1f}",
        f"{max(plain.heap_growth(plain)):.0f} → {max(ours.heap_growth(heaps_start)):.0f}",
    ]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks: int) -> list[Any]:
    address = ["--master_addr", "127.0.0.1", "--master_port", free_port()]
    return ["-m", "torch.distributed.run", "--nproc_per_node", ranks, *address]


def parser(description: str | None, needs_checkout: Mapping[str, bool]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="a folder for datasets, logs and the results that are reused")
    parser.add_argument(
        "--lightcoco", type=harness.checkout, default=ROOT, help="the checkout to try (default: this one)"
    )
    for name, needed in needs_checkout.items():
        words = ("PYTHON", "CHECKOUT") if needed else ("PYTHON",)
        parser.add_argument(f"--{name}", dest=name, nargs=len(words), metavar=words)
    return parser


def compare_all(
    names: Iterable[str], options: argparse.Namespace, compare: Callable[[Project], tuple[list[str], list[str]]]
) -> bool:
    """Print a row for each stack that was named, and say whether all were equal. `compare` gives faults and cells."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a running job is ended too
    rows, all_equal = [], True
    for name in filter(vars(options).get, names):
        try:
            faults, cells = compare(Project(name, options))
        except JobFailed as failure:
            faults, cells = [str(failure)], ["", "", ""]
        rows.append([": ".join([f"`--{name}`", *faults]), *cells])
        all_equal &= not faults
    harness.print_table(_HEADER, rows)
    return all_equal
