"""What mapping costs in one process: building, and reading a mapped pycocotools object, beside the real thing.

    python benchmarks/mapped.py --scale 0.1

All figures are CPU time. The contenders take turns, and each counts its best round. Files that are not given are
generated. share.py measures an epoch over mapped records, and served.py a COCO object that reads from a store.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import random
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import builders
from common import IMAGES, Target, finish, generated, in_fresh_process, machine, print_table
from pycocotools.coco import COCO

from lightcoco import share
from lightcoco._containers import StandIn
from lightcoco._move.moving import move

BUILDS = ("plain", "share", "moved afterwards")
_QUERIES, _ROUNDS = 2000, 7


def time_build(how: str, kind: str, path: str) -> float:
    build = share(builders.BUILDERS[kind]) if how == "share" else builders.BUILDERS[kind]
    started = time.process_time()
    dataset = build(path)
    if how == "moved afterwards":
        move(dataset, 1 << 20)
    seconds = time.process_time() - started
    if isinstance(dataset.records, StandIn) == (how == "plain"):
        raise SystemExit(f"{how}: the records are a {type(dataset.records).__name__}. Use a larger file")
    return seconds


def time_queries(path: str) -> dict[str, float]:
    """Microseconds for one image's annotations. Each round asks for other images, as an epoch does."""
    contenders = {"real": COCO(path), "mapped": share(lambda: COCO(path))()}
    gc.freeze()  # or the collector's walks over the real object would be charged to the others
    best, draw, images = dict.fromkeys(contenders, float("inf")), random.Random(0), contenders["real"].getImgIds()
    for _ in range(_ROUNDS):
        ids = draw.choices(images, k=_QUERIES)
        for name, coco in contenders.items():
            started = time.process_time()
            for id in ids:
                coco.loadAnns(coco.getAnnIds(imgIds=id))
            best[name] = min(best[name], (time.process_time() - started) / _QUERIES * 1e6)
    real, mapped = ([coco.loadAnns(coco.getAnnIds(imgIds=id)) for id in ids] for coco in contenders.values())
    if mapped != real:
        raise SystemExit("The contenders gave different annotations")
    return best


def compare(kind: str, file: Path, rounds: int) -> tuple[dict[str, Any], list[Target]]:
    runs = [[in_fresh_process("mapped.py", "build", how, kind, file) for how in BUILDS] for _ in range(rounds)]
    builds, queries = dict(zip(BUILDS, map(min, zip(*runs)))), in_fresh_process("mapped.py", "queries", file)
    print_table([kind, "Building (s)"], builds.items())
    print_table([kind, "One image's annotations (microseconds)"], queries.items())
    targets = [Target(f"{kind}: {how} / the plain build", builds[how] / builds["plain"], 1.4) for how in BUILDS[1:]]
    targets.append(Target(f"{kind}: annotations, mapped / real", queries["mapped"] / queries["real"], 8))
    return {"builds": builds, "queries": queries}, targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for kind in IMAGES:
        parser.add_argument(f"--{kind}", type=Path, metavar="FILE")
    parser.add_argument("--scale", type=float, default=1.0, help="the files' size (default: 1, the full size)")
    parser.add_argument("--rounds", type=int, default=3, help="of each build (default: 3)")
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    report: dict[str, Any] = {"machine": machine("pycocotools")}
    found: list[Target] = []
    with tempfile.TemporaryDirectory(prefix="mapped-", dir=".") as folder:
        os.environ["LIGHTCOCO_CACHE"] = str(Path(folder).absolute())
        for kind in IMAGES:
            file = getattr(options, kind) or generated(kind, options.scale, folder)
            report[kind], targets = compare(kind, file.absolute(), options.rounds)
            found += targets
    finish(report, found, options.json)


if __name__ == "__main__":
    timers: dict[str, Any] = {"build": time_build, "queries": time_queries}
    if sys.argv[1:] and sys.argv[1] in timers:
        with redirect_stdout(None):
            result = timers[sys.argv[1]](*sys.argv[2:])
        print(json.dumps(result))
    else:
        main()
