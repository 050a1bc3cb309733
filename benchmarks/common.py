"""What the benchmarks share: running and watching processes, and printing results."""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import Any, Iterable, NamedTuple, Sequence

import psutil

from lightcoco._tools.watch.sampler import sample_tree

MIB = 1 << 20
ROOT = Path(__file__).resolve().parent.parent
IMAGES = {"coco": 118_287, "syntext": 94_723}  # at full size
LIGHTCOCO = [sys.executable, "-m", "lightcoco"]
_HIDE_KERNEL = "import sys; sys.modules['lightcoco._kernel._native'] = None"
UNCOMPILED = [sys.executable, "-c", f"{_HIDE_KERNEL}; from lightcoco._cli import main; sys.exit(main())"]


class Target(NamedTuple):
    name: str
    measured: float
    limit: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.measured >= self.limit if self.at_least else self.measured <= self.limit


def machine(*packages: str) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {}
    for name in ("numpy", "pyarrow", "orjson", "msgspec", *packages):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return {
        "processor": model.group(1) if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        **versions,
    }


def generated(kind: str, scale: float, folder: str) -> Path:
    path, images = Path(folder, f"{kind}.json"), str(max(1000, round(scale * IMAGES[kind])))
    shuffle = ["--shuffle"] if kind == "coco" else []
    subprocess.run([sys.executable, ROOT / "tools/generate.py", kind, path, "--images", images, *shuffle], check=True)
    return path


def run_watched(command: Sequence[Any], interval: float | None = 0.05, **options: Any) -> dict[str, float]:
    """Wall time, and the peak PSS of all the command's processes unless `interval` is None."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        while interval and process.poll() is None:
            peak = max(peak, sum(sample.pss for sample in sample_tree(process.pid)))
            time.sleep(interval)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": time.perf_counter() - started, "peak_mib": peak / MIB}


def run_convert(
    source: Path, store: Path, *options: Any, interval: float | None = None, compiled: bool = True
) -> dict[str, float]:
    """The whole command, from no store. Sampling takes a share of the cores, so time and memory come from two runs."""
    shutil.rmtree(store, ignore_errors=True)
    os.sync()
    return run_watched([*(LIGHTCOCO if compiled else UNCOMPILED), "convert", source, "-o", store, *options], interval)


def in_fresh_process(script: str, *arguments: Any) -> Any:
    """Run a script of this folder, whose last line of output is its result as JSON."""
    command = [sys.executable, str(ROOT / "benchmarks" / script), *map(str, arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def warm(path: Path) -> None:
    """Bring a file, or all files of a folder, into the page cache."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with open(file, "rb") as stream:
            while stream.read(MIB):
                pass


def spread(values: Sequence[float]) -> str:
    """The median, with the least and greatest."""
    if not values:
        return ""
    return number(median(values)) + (f" ({number(min(values))} to {number(max(values))})" if len(values) > 1 else "")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(number(cell) if isinstance(cell, (int, float)) else cell for cell in row)} |")


def finish(report: dict[str, Any], targets: Sequence[Target], output: Path | None) -> None:
    rows = [
        (t.name, t.measured, f"{'≥' if t.at_least else '≤'} {number(t.limit)}", "met" if t.met else "missed")
        for t in targets
    ]
    print_table(["Target", "Measured", "Limit", ""], rows)
    print(f"\n{report['machine']}")
    if output:
        report["targets"] = [{**target._asdict(), "met": target.met} for target in targets]
        output.write_text(json.dumps(report, indent=1) + "\n")
