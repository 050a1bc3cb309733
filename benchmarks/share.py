"""lightcoco.share in a multi-rank job, beside the same code without it and beside one pickled list in shared memory.

    python benchmarks/share.py --coco coco.json --syntext syntext.json

Ranks start with torch.multiprocessing.spawn and gloo, and read one shuffled epoch. Memory is counted above a run whose
records are empty, and time after imports. Files that are not given are generated. Linux only.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

from common import IMAGES, Target, finish, generated, in_fresh_process, machine, print_table, warm
from memory import above, add_limit, heap_targets, run

ALONE, BUILDING, KEPT = "one rank alone", "share, building", "share, cache=True and built"
PICKLED, EACH = "one pickled list in shared memory", "each rank alone"


def compare(kind: str, file: Path, options: argparse.Namespace, empty: dict[int, Any]) -> dict[str, Any]:
    settings = {"workers": options.workers, "builder": kind, "file": str(file), "script": "share_ranks.py"}
    settings["images"] = round(options.scale * min(IMAGES.values()))  # of the empty run, whose sampler lists them
    results = {}
    for name in (ALONE, BUILDING, KEPT, PICKLED, *[EACH] * options.all):
        ranks = 1 if name == ALONE else options.ranks
        if ranks not in empty:
            empty[ranks] = run({**settings, "contender": "empty", "ranks": ranks}, options.limit)
        warm(file)
        results[name] = above(run({**settings, "contender": name, "ranks": ranks}, options.limit), empty[ranks])
        results[name].pop("processes", None)
    # The sampler pads an epoch to a multiple of the ranks, so one rank alone may serve fewer.
    served = [result["annotations"] for name, result in results.items() if "steady" in result and name != ALONE]
    if len(set(served)) > 1:
        raise SystemExit(f"The contenders served different numbers of annotations: {served}")
    return {"jobs": results, "reads": in_fresh_process("share_ranks.py", "reads", kind, file)}


def targets(kind: str, jobs: dict[str, Any], reads: dict[str, float]) -> list[Target]:
    found = [
        Target("a fresh read / pickle.loads", reads["fresh"] / reads["pickle.loads"], 1.2),
        Target("a read that keeps edits / pickle.loads", reads["edits kept"] / reads["pickle.loads"], 2.5),
    ]
    alone, building, kept = jobs[ALONE], jobs[BUILDING], jobs[KEPT]
    if all("steady" in each for each in (alone, building, kept)):
        found += [
            Target("peak PSS / one rank's alone", building["peak"] / alone["peak"], 1.25),
            *heap_targets(building, alone["peak"]),
            Target("private MiB added to a worker", building["worker_anonymous"], 10),
            Target("first batch, building / one rank's alone", building["first_batch"] / alone["first_batch"], 1.5),
            Target("first batch, built / one rank's alone", kept["first_batch"] / alone["first_batch"], 0.01),
        ]
    if "per_second" in kept and "per_second" in jobs.get(PICKLED, ()):
        ratio = kept["per_second"] / jobs[PICKLED]["per_second"]
        found.append(Target("records/s, built / the pickled list's", ratio, 0.9, at_least=True))
    return [each._replace(name=f"{kind}: {each.name}") for each in found]


def show(kind: str, jobs: dict[str, Any], reads: dict[str, float]) -> None:
    columns = {
        "peak": "Peak PSS (MiB)",
        "steady": "Steady PSS (MiB)",
        "rank_anonymous": "Private in a rank (MiB)",
        "worker_anonymous": "Private in a worker (MiB)",
        "first_batch": "First batch (s)",
        "per_second": "Records/s",
    }
    rows = [
        [name + (", killed" if "killed_after" in result else ""), *(result.get(key, "") for key in columns)]
        for name, result in jobs.items()
    ]
    print_table([kind, *columns.values()], rows)
    print_table([kind, "Microseconds a record"], reads.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for kind in IMAGES:
        parser.add_argument(f"--{kind}", type=Path, metavar="FILE")
    parser.add_argument("--only", choices=IMAGES, help="one of the two workloads")
    parser.add_argument("--scale", type=float, default=1.0, help="the files' size (default: 1, the full size)")
    parser.add_argument("--all", action="store_true", help="add a job in which each rank builds and keeps its own")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    add_limit(parser)
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    report: dict[str, Any] = {"machine": machine("torch", "pycocotools")}
    found: list[Target] = []
    empty: dict[int, Any] = {}
    with tempfile.TemporaryDirectory(prefix="share-", dir=".") as folder:
        os.environ["LIGHTCOCO_CACHE"] = str(Path(folder).absolute())
        for kind in [options.only] if options.only else IMAGES:
            file = getattr(options, kind) or generated(kind, options.scale, folder)
            report[kind] = compare(kind, file.absolute(), options, empty)
            show(kind, **report[kind])
            found += targets(kind, **report[kind])
    finish(report, found, options.json)


if __name__ == "__main__":
    main()
