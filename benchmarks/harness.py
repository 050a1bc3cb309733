"""What every command shares: its options and inputs, measuring fresh processes, its table and its targets.

A command names its rows, and gives `main` two functions. One measures rows, each as a dict of figures. The other prints
them and checks targets. No command imports lightcoco: only the scripts of inside/ do, so any checkout can be measured.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import re
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import Any, Callable, Iterable, Sequence

import psutil
import workloads
from processes import call

_PACKAGES = "numpy pyarrow orjson msgspec torch pycocotools detectron2 mmdet hotcoco faster-coco-eval datasets"


class Bench:
    """One run of a command. The working directory is a scratch folder, which also holds every store."""

    def __init__(self, rows: dict[str, str], options: argparse.Namespace) -> None:
        self.labels, self.options = rows, options
        self.runs: dict[str, list[dict[str, Any]]] = {row: [] for row in rows}
        self.verdicts: list[tuple[bool, str]] = []
        self.turn = 0
        self.kind = workloads.kind_of(options.file) if options.file else options.workload
        self._facts: dict[Path, dict[str, Any]] = {}

    @property
    def file(self) -> Path:
        """The command's own input: the user's file, or a generated one."""
        return self._linked(self.options.file) if self.options.file else self.generated(self.kind)

    def generated(self, kind: str, fraction: float = 1) -> Path:
        return self._linked(workloads.written(kind, self.options.scale * fraction, self.options.inputs or Path("in")))

    def _linked(self, source: Path) -> Path:
        """No store is found or made beside the source, since lightcoco is given a link."""
        link = Path(source.name).absolute()
        if not link.exists():
            link.symlink_to(source.resolve(strict=True))
        warm(link)
        return link

    def facts(self, file: Path) -> dict[str, Any]:
        """The number of a file's `records`, and its `classes`."""
        if file not in self._facts:
            self._facts[file] = call("contenders.py", "facts", file)
        return self._facts[file]

    def forget(self) -> None:
        """Make the next start a first one."""
        for folder in [Path("cache"), *Path().glob("*.lightcoco")]:
            shutil.rmtree(folder, ignore_errors=True)

    def wants(self, *rows: str) -> bool:
        return any(row in self.options.only for row in rows)

    def measure(self, row: str, job: Callable[..., dict[str, Any]], *arguments: Any, **keywords: Any) -> None:
        if self.wants(row):
            self.record(row, job(*arguments, **keywords))

    def measure_starts(self, first: str, later: str, job: Callable[[], dict[str, Any]]) -> None:
        """The same job twice. The later start finds what the first has left."""
        if self.wants(first, later):
            self.forget()
            self.record(first, job())
            self.measure(later, job)

    def record(self, row: str, figures: dict[str, Any]) -> None:
        print(f"{time.strftime('%T')} {row}: {figures}", file=sys.stderr)
        self.runs[row].append(figures)

    def figure(self, row: str, key: str) -> float:
        """The median of a row's runs. It is NaN if the row was left out, or killed at the memory limit."""
        runs = [run for run in self.runs[row] if "killed" not in run]
        return median([run[key] for run in runs if key in run]) if runs else math.nan

    def ratio(self, row: str, other: str, key: str) -> float:
        return self.figure(row, key) / self.figure(other, key)

    def check(self, name: str, value: float, *, most: float = math.inf, least: float = -math.inf) -> None:
        """A target. It does not apply if a row that it needs has no figures."""
        if not math.isnan(value):
            limit = f"at most {number(most)}" if most < math.inf else f"at least {number(least)}"
            self.verdicts.append((least <= value <= most, f"{name}: {number(value)}, {limit}"))

    def check_equal(self, key: str, rows: Iterable[str]) -> None:
        """That the contenders saw the same data."""
        seen = [(row, run[key]) for row in rows for run in self.runs[row] if key in run]
        if len(seen) > 1:
            is_equal = len({value for _, value in seen}) == 1
            self.verdicts.append((is_equal, f"{key}: equal in {len(seen)} runs" if is_equal else f"{key}: {seen}"))

    def check_not_killed(self, rows: Iterable[str]) -> None:
        killed = [row for row in rows if any("killed" in run for run in self.runs[row])]
        self.verdicts += [(False, f"{row}: killed at the memory limit") for row in killed]

    def heading(self, *words: str) -> str:
        return ", ".join([*words, self.kind, f"{number(self.file.stat().st_size / 1e6)} MB"])

    def show(self, heading: str, columns: dict[str, str], rows: Iterable[str] | None = None) -> None:
        """Print the rows that have any of these figures."""
        lines = []
        for row in rows or self.labels:
            cells = [spread([run[key] for run in self.runs[row] if key in run]) for key in columns]
            killed = [f", {run['killed']}" for run in self.runs[row] if "killed" in run]
            if any(cells):
                lines.append([self.labels[row] + "".join(killed[:1]), *cells])
        if lines:
            print_table([heading, *columns.values()], lines)


def parser(description: str | None, rows: dict[str, str], workload: str, repeats: int = 1) -> argparse.ArgumentParser:
    listed = "\n".join(f"  {row:14}{label}" for row, label in rows.items())
    parser = argparse.ArgumentParser(
        description=description, epilog=f"rows:\n{listed}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", nargs="?", type=absolute, metavar="FILE", help="default: a generated one")
    add("--workload", choices=workloads.MAIN, default=workload, help="what to generate (default: %(default)s)")
    add("--scale", type=float, default=1, help="of generated files (default: 1, the size that targets are set for)")
    add("--inputs", type=absolute, metavar="FOLDER", help="keep generated files here, and use them again")
    add("--only", nargs="+", choices=rows, default=list(rows), metavar="ROW", help="measure only these rows")
    add("--repeats", type=int, default=repeats, help="of each row (default: %(default)s)")
    add("--lightcoco", type=checkout, metavar="CHECKOUT", help="measure this one, not the one that Python imports")
    add("--json", type=absolute, metavar="OUT", help="also save every figure")
    return parser


def absolute(text: str) -> Path:
    return Path(text).absolute()


def checkout(text: str) -> Path:
    if not Path(text, "lightcoco/__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of lightcoco")
    return absolute(text)


def main(
    rows: dict[str, str], options: argparse.Namespace, measure: Callable[[Bench], None], report: Callable[[Bench], None]
) -> None:
    """Exits with 1 if a target was missed. Rows take turns over the repeats, so that drift hits all alike."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a running job is ended too
    paths = [options.lightcoco, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, filter(None, paths)))
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=Path.cwd()) as folder:
        os.chdir(folder)
        os.environ.update(LIGHTCOCO_CACHE=f"{folder}/cache", LIGHTCOCO_STORES="beside", HF_HUB_OFFLINE="1")
        bench, setting = Bench(rows, options), _setting()
        for bench.turn in range(options.repeats):
            measure(bench)
        report(bench)
    print("", *(f"{'met   ' if is_met else 'MISSED'} {text}" for is_met, text in bench.verdicts), "", setting, sep="\n")
    if options.json:
        options.json.write_text(json.dumps({"setting": setting, "runs": bench.runs, "targets": bench.verdicts}))
    sys.exit(not all(is_met for is_met, _ in bench.verdicts))


def _setting() -> str:
    """Which lightcoco was measured, on what machine and with what versions."""
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    words = [model[0], f"{len(os.sched_getaffinity(0))} cores", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"]
    words.append(f"Python {platform.python_version()}")
    for name in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            words.append(f"{name} {version(name)}")
    return f"{call('contenders.py', 'installation')}\n{', '.join(words)}"


def warm(path: Path) -> None:
    """Bring a file, or all files of a folder, into the page cache."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with open(file, "rb") as stream:
            while stream.read(1 << 20):
                pass


def spread(values: Sequence[float]) -> str:
    """The median, with the least and greatest if they differ."""
    if not values:
        return ""
    middle, least, most = map(number, (median(values), min(values), max(values)))
    return middle if least == most else f"{middle} ({least} to {most})"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |".replace("  ", " ") for cells in [header, *rows]]
    print("", lines[0], f"|---|{'--:|' * (len(header) - 1)}", *lines[1:], sep="\n")
