"""Unedited scripts on pycocotools, under `lightcoco run` with no option, as ratios to plain Python.

    python benchmarks/served.py --yolox path/to/YOLOX

served_jobs.py has the scripts. Each runs once in a fresh process, with a warm page cache. Rows whose library is not
installed are left out. mmdet's four ranks are compared with one plain rank, since four may not fit.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from common import LIGHTCOCO, ROOT, Target, finish, generated, machine, print_table, warm


def run_job(is_served: bool, *arguments: Any) -> dict[str, Any]:
    command = [*LIGHTCOCO, "run"] if is_served else [sys.executable]
    command += map(str, [ROOT / "benchmarks/served_jobs.py", *arguments])
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def compare(file: Path, yolox: Path | None, folder: Path) -> tuple[list[list[Any]], list[Target]]:
    rows: list[list[Any]] = []
    targets: list[Target] = []

    def add(name: str, plain: dict[str, Any], ours: dict[str, Any], time_limit: float, peak_limit: float) -> None:
        if ours["result"] != plain["result"]:
            raise SystemExit(f"{name}: the job saw other data under lightcoco")
        rows.append([name, plain["seconds"], plain["peak"], ours["seconds"], ours["peak"]])
        targets.append(Target(f"{name}: time", ours["seconds"] / plain["seconds"], time_limit))
        targets.append(Target(f"{name}: peak", ours["peak"] / plain["peak"], peak_limit))

    os.environ["LIGHTCOCO_CACHE"] = str(folder / "capped")
    plain = run_job(False, "holding", file)
    load = plain["peak"]
    try:
        score = run_job(True, "capped", file, load / 4)["AP"]
    except subprocess.CalledProcessError:
        score = 0
    targets.append(Target("AP of perfect boxes, at a first start capped at a quarter of one load", score, 0.99, True))

    os.environ["LIGHTCOCO_CACHE"] = str(folder / "cache")
    if find_spec("torchvision"):
        theirs = run_job(False, "torchvision", file)
        add("torchvision's dataset, first start", theirs, run_job(True, "torchvision", file), 0.25, 0.1)
        add("torchvision's dataset, later starts", theirs, run_job(True, "torchvision", file), 0.05, 0.1)
    targets.append(Target("Bytes kept for a changed key", run_job(True, "editing", file)["bytes"], 64))
    if yolox:
        add("YOLOX's dataset", run_job(False, "yolox", file, yolox), run_job(True, "yolox", file, yolox), 1, 0.2)
    if find_spec("mmdet"):
        theirs = {**run_job(False, "mmdet", file, 1), "peak": load}
        add("mmdet's CocoDataset, 4 ranks against one load", theirs, run_job(True, "mmdet", file, 4), 1, 0.5)
    ours = run_job(True, "holding", file)
    add("Holding every record", plain, ours, 1, 0.5)
    targets.append(Target("One image's annotations: time", ours["query"] / plain["query"], 4))
    targets.append(Target("MiB that 20 epochs add, in a rank or a worker", ours["growth"], 1))
    targets.append(Target("Popping a key (microseconds)", ours["edit"], max(5, 3 * plain["edit"])))
    return rows, targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--coco", type=Path, metavar="FILE", help="the coco workload (default: it is generated)")
    parser.add_argument("--scale", type=float, default=1.0, help="of a generated file (default: 1, the full size)")
    parser.add_argument("--yolox", type=Path, metavar="DIR", help="a checkout of YOLOX")
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="served-", dir=".") as name:
        folder = Path(name).absolute()
        file = folder / "instances.json"  # no store is beside this name
        file.symlink_to((options.coco or generated("coco", options.scale, name)).absolute())
        warm(file)
        rows, targets = compare(file, options.yolox, folder)
    print_table(["", "Plain (s)", "Plain (MiB)", "lightcoco run (s)", "lightcoco run (MiB)"], rows)
    finish({"machine": machine("pycocotools", "torchvision", "mmdet"), "rows": rows}, targets, options.json)


if __name__ == "__main__":
    main()
