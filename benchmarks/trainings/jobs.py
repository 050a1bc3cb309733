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
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence

import psutil

INSIDE = Path(__file__).resolve().with_name("inside")
ROOT = INSIDE.parents[2]
_TIMEOUT_SECONDS = 900
_SAMPLING_SECONDS = 0.2

COSTS = ["Peak without (MiB)", "With (MiB)", "First batch without (s)", "With (s)"]


class JobFailed(Exception):
    pass


class Result(NamedTuple):
    started: float  # by the clock
    peak: float  # the PSS of all its processes, in MiB
    records: list[list[Any]]  # a kind, a rank and a value each, from inside/probes.py
    messages: list[str]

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
        command = [self.python, *map(str, arguments)]
        started, peak = time.time(), 0.0
        with open(log, "w") as output:
            job = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
            )
        try:
            while job.poll() is None:
                if time.time() - started > _TIMEOUT_SECONDS:
                    raise JobFailed(f"timed out: see {log}")
                peak = max(peak, _pss_of_tree(job.pid))
                time.sleep(_SAMPLING_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)  # which a launcher passes on to its ranks
        seconds = time.time() - started
        messages = re.findall(r"lightcoco: .*", log.read_text(errors="replace"))
        print(f"{self.name}, {name}: {seconds:.0f} s", *messages, sep="\n    ", flush=True)
        result = Result(started, peak, [json.loads(line) for line in records.read_text().splitlines()], messages)
        # YOLOX logs an exception, and then exits with 0.
        if job.returncode or "An error has been caught" in log.read_text(errors="replace"):
            raise JobFailed(f"failed: see {log}")
        return result


def _pss_of_tree(pid: int) -> float:
    root, total = psutil.Process(pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):  # it has just ended
            total += process.memory_full_info().pss
    return total / 2**20


def costs(plain: Result, ours: Result) -> list[str]:
    """The cells under `COSTS`."""
    return [
        f"{plain.peak:,.0f}",
        f"{ours.peak:,.0f}",
        *(f"{each.seconds_to_first_batch():.1f}" for each in (plain, ours)),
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
    parser.add_argument("--lightcoco", type=Path, default=ROOT, help="the checkout to try (default: this one)")
    for name, needed in needs_checkout.items():
        words = ("PYTHON", "CHECKOUT") if needed else ("PYTHON",)
        parser.add_argument(f"--{name}", dest=name, nargs=len(words), metavar=words)
    return parser


def compare_all(
    names: Iterable[str],
    options: argparse.Namespace,
    header: Sequence[str],
    compare: Callable[[Project], tuple[bool, list[str]]],
) -> bool:
    """Print a table with a row for each stack that was named, and say whether all were equal."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a running job is ended too
    rows, all_equal = [], True
    for name in filter(vars(options).get, names):
        try:
            equal, cells = compare(Project(name, options))
        except JobFailed as failure:
            equal, cells = False, [str(failure), *[""] * (len(header) - 1)]
        rows.append(f"| {' | '.join([name, *cells])} |")
        all_equal &= equal
    print(f"\n| Stack | {' | '.join(header)} |\n|{'---|' * (len(header) + 1)}", *rows, sep="\n")
    return all_equal


def whole_numbers(values: Iterable[float]) -> str:
    return ", ".join(str(round(value)) for value in values)
