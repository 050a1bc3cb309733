"""Scripts that load a file in one process, in plain Python and with lightcoco.

    python benchmarks/load.py --yolox path/to/YOLOX
    python benchmarks/load.py --only coco lvis syntext instructions lines --repeats 3

The scripts are in inside/scripts.py and inside/building.py. Rows whose library is not installed are left out.
"""

from __future__ import annotations

import subprocess
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import harness
from harness import Bench
from processes import RUN, call

ROWS = {
    "first": "torchvision's dataset to its first batch, first start",
    "later": "The same, later starts",
    "yolox": "YOLOX's own dataset, later starts",
    "mmdet": "mmdet's `CocoDataset`: one plain rank's time and pycocotools' peak, and four ranks under `run`",
    "holding": "A script that holds every record of a `COCO`",
    "coco": "`json.load` and an index: COCO",
    "lvis": "LVIS",
    "syntext": "Scene text",
    "instructions": "Lists of instructions",
    "lines": "The same as JSON Lines, in a builder",
    "moved": "Building `Words`, which `run` then moves",
    "share-words": "Building `Words` with `share`",
    "share-boxes": "Building `Boxes` with `share`",
    "editing": "Changing a key of every served record",
    "capped": "Training and evaluating in a quarter of the memory of pycocotools' load",
    "small": "Building 1,000 small datasets",
}
COLUMNS = {
    "megabytes": "File (MB)",
    "plain_seconds": "Plain (s)",
    "seconds": "lightcoco (s)",
    "plain_peak": "Plain (MiB)",
    "peak": "lightcoco (MiB)",
}
# The most time and the highest peak, as parts of plain Python's.
LIMITS = {
    "first": {"seconds": 0.25, "peak": 0.1},
    "later": {"seconds": 0.05, "peak": 0.1},
    "yolox": {"seconds": 1, "peak": 0.2},
    "mmdet": {"seconds": 1, "peak": 0.5},
    "holding": {"seconds": 1, "peak": 0.5, "query": 4},
    "coco": {"seconds": 0.6, "peak": 0.4},
    "lvis": {"seconds": 0.6, "peak": 0.4},
    "syntext": {"seconds": 0.6, "peak": 0.6},
    "instructions": {"seconds": 0.6, "peak": 0.75},
    "moved": {"cpu_seconds": 1.4},
    "share-words": {"cpu_seconds": 1.4},
    "share-boxes": {"cpu_seconds": 1.4},
}
FRACTION = 0.2  # of the full size, for the rows that generate their own files

script, building = partial(call, "scripts.py"), partial(call, "building.py")


def paired(file: Path, plain: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    if ours["result"] != plain["result"]:
        raise SystemExit(f"A script saw other data of {file.name} with lightcoco: {plain}, {ours}")
    return {"megabytes": file.stat().st_size / 1e6, **{f"plain_{key}": plain[key] for key in plain}, **ours}


def both(name: str, function: str, file: Path, *arguments: Any) -> dict[str, Any]:
    """A function of a script, in plain Python and under `lightcoco run`."""
    job = partial(call, name, function, file, *arguments)
    return paired(file, job(), job(launcher=RUN))


def capped(file: Path, mebibytes: float) -> dict[str, Any]:
    try:
        return script("capped", file, mebibytes, launcher=RUN)
    except subprocess.CalledProcessError:
        return {"AP": 0}


def measure_serving(bench: Bench, file: Path) -> None:
    if bench.wants("first", "later") and find_spec("torchvision"):
        plain = script("torchvision", file)
        bench.measure_starts("first", "later", lambda: paired(file, plain, script("torchvision", file, launcher=RUN)))
    # The other rows are later starts, and this makes the store if no row has.
    bench.record("editing", script("editing", file, launcher=RUN))
    if bench.options.yolox:
        bench.measure("yolox", both, "scripts.py", "yolox", file, bench.options.yolox)
    if bench.wants("holding", "mmdet", "capped"):
        bench.record("holding", both("scripts.py", "holding", file))
    load = bench.figure("holding", "plain_peak")
    if bench.wants("mmdet") and find_spec("mmdet"):
        classes = bench.facts(file)["classes"]
        plain = {**script("mmdet", file, 1, *classes), "peak": load}
        bench.record("mmdet", paired(file, plain, script("mmdet", file, 4, *classes, launcher=RUN)))
    bench.forget()
    bench.measure("capped", capped, file, load / 4)


def measure(bench: Bench) -> None:
    if bench.wants("first", "later", "yolox", "mmdet", "holding", "editing", "capped"):
        measure_serving(bench, bench.file)
    for kind in filter(bench.wants, ("coco", "lvis", "syntext", "instructions", "lines")):
        bench.record(kind, both("building.py", "index", bench.generated(kind, FRACTION)))
    bench.measure("moved", lambda: both("building.py", "build", bench.generated("syntext", FRACTION), "Words"))
    for row, kind, dataset in (("share-words", "syntext", "Words"), ("share-boxes", "coco", "Boxes")):
        if bench.wants(row):
            file = bench.generated(kind, FRACTION)
            bench.record(row, paired(file, building("build", file, dataset), building("build", file, dataset, "share")))
    if bench.wants("small"):
        plain, ours = building("small"), building("small", launcher=RUN)
        bench.record("small", {key: ours[key] - plain[key] for key in plain})


def report(bench: Bench) -> None:
    figure = bench.figure
    bench.show("", COLUMNS)
    for row, limits in LIMITS.items():
        for key, limit in limits.items():
            bench.check(f"{row} / plain: {key}", figure(row, key) / figure(row, f"plain_{key}"), most=limit)
    for row in ("moved", "share-words", "share-boxes"):
        bench.check(f"{row}: the records are mapped", figure(row, "is_mapped"), least=1)
    bench.check("holding: what 20 epochs of queries add (MiB)", figure("holding", "growth"), most=1)
    bench.check(
        "holding: popping a key (µs)", figure("holding", "pop"), most=max(5, 3 * figure("holding", "plain_pop"))
    )
    bench.check("editing: bytes kept for a changed key", figure("editing", "bytes"), most=64)
    bench.check("capped: the AP of perfect boxes", figure("capped", "AP"), least=0.99)
    for key in ("first", "next seven", "mean"):
        bench.check(f"small: ms that `run` adds, {key}", figure("small", key), most=1)


if __name__ == "__main__":
    parser = harness.parser(__doc__, ROWS, "coco")
    parser.add_argument("--yolox", type=harness.absolute, metavar="CHECKOUT", help="for the row of that name")
    harness.main(ROWS, parser.parse_args(), measure, report)
