"""An unedited multi-rank job under `lightcoco run`, beside plain Python.

    python benchmarks/run.py coco.json
    python benchmarks/run.py coco.json --dataset Indexed --quick
    python benchmarks/run.py coco.json --mmdet --against ../earlier-checkout

The dataset is a class like YOLOX's, one that calls json.load itself, or mmdet's CocoDataset. Ranks start with
torch.multiprocessing.spawn and gloo, and read one shuffled epoch. Memory is the PSS of all processes, above a plain run
whose records are empty, and a load is the peak of one plain rank. Times leave out imports. At full size, four plain
ranks need about 15 GB. Linux only.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any

from common import LIGHTCOCO, ROOT, Target, finish, generated, machine, print_table, warm
from memory import above, add_limit, heap_targets, run

import lightcoco
from lightcoco._store.reader import Store

ALONE, PLAIN = "plain Python, one rank", "plain Python"
FIRST, SECOND, TIGHT, SHARED = "run, first start", "run, second start", "run --memory at one load", "run --share"
RUN = [*LIGHTCOCO, "run"]


def compare(file: Path, folder: Path, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    store = Store.open(lightcoco.convert(file, folder / "facts.lightcoco"))
    settings = {"script": "run_ranks.py", "file": str(file), "mmdet": options.mmdet, "workers": options.workers}
    settings.update(
        dataset=options.dataset,
        images=store.images.count,
        classes=[each["name"] for each in store.member("categories")],
    )
    counts = {options.ranks} if options.quick else {1, options.ranks}
    empty = {n: run({**settings, "contender": "empty", "ranks": n}, options.limit) for n in counts}

    def job(launcher: list[str], ranks: int = options.ranks) -> dict[str, Any]:
        warm(file)
        result = run(
            {**settings, "contender": " ".join(launcher[2:]) or PLAIN, "ranks": ranks}, options.limit, launcher, folder
        )
        result.pop("processes", None)
        return above(result, empty[ranks])

    results, flags = {PLAIN: job([sys.executable])}, {FIRST: [], SECOND: []}
    if not options.quick:
        results = {ALONE: job([sys.executable], ranks=1), **results}
        flags[TIGHT] = ["--memory", f"{results[ALONE]['peak']:.0f}MiB"]
    if not (options.quick or options.mmdet):  # whose own classes are built once in any case
        flags[SHARED] = ["--share", f"builders:{options.dataset}"]
    for checkout in filter(None, [ROOT, options.against]):
        os.environ["PYTHONPATH"] = str(checkout.resolve())
        usage = subprocess.run([*RUN, "--help"], cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
        for name in flags:
            if name != SECOND:  # which finds what the first start has remembered
                os.environ["LIGHTCOCO_CACHE"] = tempfile.mkdtemp(dir=folder)
            if name != TIGHT or "--memory" in usage:
                results[name if checkout == ROOT else f"{checkout}: {name}"] = job([*RUN, *flags[name]])
    # The sampler pads an epoch to a multiple of the ranks, so one rank alone may serve fewer.
    served = {name: result["annotations"] for name, result in results.items() if "steady" in result and name != ALONE}
    if len(set(served.values())) > 1:
        raise SystemExit(f"The contenders served different numbers of annotations: {served}")
    return results


def small_datasets(folder: Path) -> dict[str, float]:
    """The milliseconds that `run` adds. A class takes turns until it has proved small eight times."""
    os.environ.update(PYTHONPATH=str(ROOT), LIGHTCOCO_CACHE=tempfile.mkdtemp(dir=folder))
    script = [str(ROOT / "benchmarks/run_ranks.py"), "small"]
    plain, hooked = (
        json.loads(subprocess.run([*launcher, *script], cwd=folder, capture_output=True, check=True).stdout)
        for launcher in ([sys.executable], RUN)
    )
    added = [ours - theirs for ours, theirs in zip(hooked, plain)]
    return {"the first": added[0], "the next seven": median(added[1:8]), "each of 1,000": mean(added)}


def ratios(results: dict[str, dict[str, Any]]) -> list[Target]:
    limits = {"first_batch": ("time to the first batch", 1.0), "peak": ("peak", 0.45)}
    return [
        Target(f"{SECOND}: {name} / plain Python's", results[SECOND][key] / results[PLAIN][key], limit)
        for key, (name, limit) in limits.items()
        if "steady" in results[SECOND] and "steady" in results[PLAIN]
    ]


def targets(results: dict[str, dict[str, Any]], built_once: str) -> list[Target]:
    load, found = results[ALONE]["peak"], []
    if "steady" in results[TIGHT]:
        found.append(Target(f"{TIGHT}: peak in loads", results[TIGHT]["peak"] / load, 1.3))
    if "steady" in results[FIRST]:
        found.append(Target("run: heap kept by a rank, % of a load", 100 * results[FIRST]["rank_anonymous"] / load, 10))
    if "steady" in results[built_once]:
        found += [each._replace(name=f"{built_once}: {each.name}") for each in heap_targets(results[built_once], load)]
    return found


def show(results: dict[str, dict[str, Any]]) -> None:
    columns = {
        "peak": "Peak PSS (MiB)",
        "loads": "In loads",
        "steady": "Steady PSS (MiB)",
        "rank_anonymous": "Heap of a rank (MiB)",
        "first_batch": "First batch (s)",
        "per_second": "Records/s",
    }
    rows = []
    for name, result in results.items():
        cells = {**result, "loads": result["peak"] / results[ALONE]["peak"] if ALONE in results else ""}
        rows.append([name + (", killed" if "killed_after" in result else ""), *(cells.get(key, "") for key in columns)])
    print_table(["", *columns.values()], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="default: a generated coco file")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="the generated file's size (default: 1, the full size)"
    )
    parser.add_argument("--dataset", choices=["Boxes", "Indexed"], default="Boxes", help="a class of builders.py")
    parser.add_argument("--quick", action="store_true", help="only plain Python, and two starts with no option")
    parser.add_argument("--mmdet", action="store_true", help="build mmdet's CocoDataset")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also run this one, with its kernel built")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    add_limit(parser)
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="run-", dir=".") as name:
        folder = Path(name).absolute()
        file = options.file or generated("coco", options.scale, name)
        results, small = (
            compare(file.resolve(strict=True), folder, options),
            {} if options.quick else small_datasets(folder),
        )
    show(results)
    found = ratios(results) if options.dataset == "Indexed" else []
    if not options.quick:
        print_table(["A small dataset", "Added by `run` (ms)"], small.items())
        found += targets(results, FIRST if options.mmdet else SHARED)
    found += [Target(f"a small dataset, {name}: ms added", added, 1) for name, added in small.items()]
    finish({"machine": machine("torch", "mmdet", "pycocotools"), "jobs": results, "small": small}, found, options.json)


if __name__ == "__main__":
    main()
