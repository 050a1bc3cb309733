"""The COCO class beside pycocotools, faster-coco-eval and hotcoco: time to open, memory of a worker, time of a query.

    python tools/generate.py coco train.json --shuffle
    python benchmarks/coco_api.py train.json

Each contender runs in a fresh process. It opens the file, then forks a worker that runs one shuffled epoch of
`loadAnns(getAnnIds(imgIds=i))`, as a DataLoader's does. Imports are not timed. The store and its indexes are built
first, and the page cache is warm for all.

A worker's private memory is the anonymous memory that it does not share with its parent: what it has allocated, and
the parent's pages that it has copied by writing to them.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, Callable, Dict

import numpy as np
import psutil
from common import MIB, Target, finish, in_fresh_process, machine, print_table, spread

import lightcoco
from lightcoco._base.forking import share_heap_with_forks
from lightcoco._tools.watch.sampler import sample_process

RIVALS = {"pycocotools": "pycocotools.coco", "faster-coco-eval": "faster_coco_eval", "hotcoco": "hotcoco"}
MODULES = {"lightcoco": "lightcoco", **RIVALS}
SLOW = ("pycocotools", "faster-coco-eval")  # half a minute each on train2017, so they run once

Figures = Dict[str, float]


def in_worker(work: Callable[[], Figures]) -> Figures:
    source, sink = os.pipe()
    if not (pid := os.fork()):
        try:
            os.write(sink, json.dumps(work()).encode())
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    os.close(sink)
    with os.fdopen(source) as pipe:
        answer = pipe.read()
    os.waitpid(pid, 0)
    return json.loads(answer)


def measure(name: str, path: str) -> Figures:
    opener = import_module(MODULES[name]).COCO
    before, started = sample_process(psutil.Process()).anonymous, time.perf_counter()
    opened: Any = opener(path)
    seconds = time.perf_counter() - started
    held = sample_process(psutil.Process()).anonymous - before
    share_heap_with_forks()  # lightcoco does this itself, so every contender gets it
    keys = np.sort(opened.getImgIds())
    np.random.default_rng(0).shuffle(keys)

    def epoch() -> Figures:
        started = time.perf_counter()
        count = sum(len(opened.loadAnns(opened.getAnnIds(imgIds=key))) for key in map(int, keys))
        each = (time.perf_counter() - started) / len(keys)
        return {
            "query_us": each * 1e6,
            "worker_mib": sample_process(psutil.Process()).private / MIB,
            "annotations": count,
        }

    return {"open_s": seconds, "opened_mib": held / MIB, **in_worker(epoch)}


def targets(figures: dict[str, Figures]) -> list[Target]:
    ours, loads = figures["lightcoco"], {name: figures[name]["open_s"] for name in RIVALS if name in figures}
    fastest = min(loads, key=loads.__getitem__)
    found = [
        Target(f"The fastest load ({fastest}) / open", loads[fastest] / ours["open_s"], 100, at_least=True),
        Target("Private MiB of a worker", ours["worker_mib"], 10),
    ]
    if "hotcoco" in figures:
        found.append(Target("A query / hotcoco's", ours["query_us"] / figures["hotcoco"]["query_us"], 0.7))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", help="a COCO file with integer image ids")
    parser.add_argument(
        "--repeats", type=int, default=3, help="of lightcoco and hotcoco; the median counts (default: 3)"
    )
    parser.add_argument("--json", type=Path, metavar="OUT", help="also write every run's figures here")
    parser.add_argument("--contender", choices=MODULES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        with redirect_stdout(None):  # pycocotools prints its progress
            result = measure(options.contender, options.file)
        print(json.dumps(result))
        return

    coco = lightcoco.COCO(options.file)
    len(coco.anns), coco.getImgIds()  # builds the indexes of ids
    names = [name for name, module in MODULES.items() if find_spec(module)]
    for name in MODULES.keys() - names:
        print(f"{name} is not installed, so it is left out.", file=sys.stderr)
    runs: dict[str, list[Figures]] = {name: [] for name in names}
    for repeat in range(options.repeats):
        for name in names:
            if not (repeat and name in SLOW):
                runs[name].append(in_fresh_process("coco_api.py", options.file, "--contender", name))
    figures = {name: {key: median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}
    counts = {name: row["annotations"] for name, row in figures.items()}
    if len(set(counts.values())) > 1:
        sys.exit(f"The contenders served different numbers of annotations: {counts}")
    header = ["", "Open (s)", "Memory after opening (MiB)", "Private memory of a worker (MiB)", "One image (µs)"]
    keys = ("open_s", "opened_mib", "worker_mib", "query_us")
    print_table(header, [[name, *(spread([run[key] for run in own]) for key in keys)] for name, own in runs.items()])
    finish(
        {"machine": machine("pycocotools", "faster_coco_eval", "hotcoco"), "runs": runs}, targets(figures), options.json
    )


if __name__ == "__main__":
    main()
