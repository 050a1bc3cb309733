"""Converting, opening and reading, beside every peer that is installed.

    python benchmarks/peers.py train.json --json peers.json
    python benchmarks/peers.py train.json --only hotcoco reads

Contenders take turns, each in a fresh process with a warm page cache, and must agree on a sample of records. Their
times leave out imports; those of `lightcoco convert` are of the whole command. The file's images must be in id order.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from common import Target, finish, in_fresh_process, machine, print_table, run_convert, spread, warm
from contenders import CONTENDERS

from lightcoco._store.reader import Store

CONVERSIONS = {
    "lightcoco convert": ("plain", "--workers", 2),
    "lightcoco convert, 1 worker": ("plain", "--workers", 1),
    "lightcoco convert, none": ("text", "--workers", 2, "--compression", "none"),
    "lightcoco convert, zstd": ("zstd", "--workers", 2, "--compression", "zstd"),
    "lightcoco convert, no compiler": ("uncompiled", "--workers", 2),
}
NAMES = [*list(CONVERSIONS)[1:], *CONTENDERS, "reads"]
SLOW_SECONDS = 20


def collect(file: Path, folder: Path, options: argparse.Namespace) -> dict[str, list[dict[str, Any]]]:
    chosen = {"lightcoco convert", *(options.only or NAMES)} - set(options.skip)
    names = [name for name, (module, _) in CONTENDERS.items() if find_spec(module) and name in chosen]
    conversions = [(name, settings) for name, settings in CONVERSIONS.items() if name in chosen]
    runs: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for turn in range(options.repeats):
        warm(file)
        for name, (kind, *flags) in conversions[: None if turn < options.slow_repeats else 1]:
            convert = partial(run_convert, file, folder / f"{kind}.lightcoco", *flags, compiled=kind != "uncompiled")
            watched = convert(interval=0.03) if turn == 0 else {}
            runs[name].append({**watched, "seconds": convert()["seconds"]})
        warm(folder)
        if "reads" in chosen:
            runs["reads"].append(in_fresh_process("reads.py", folder / "plain.lightcoco", *folder.glob("zstd.*")))
        for name in names:
            if turn < options.slow_repeats or runs[name][0]["seconds"] < SLOW_SECONDS:
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    runs[name].append(in_fresh_process("contenders.py", name, file, scratch))
                print(f"{name}: {runs[name][-1]}", file=sys.stderr)
    for key in ("counts", "boxes"):
        digests = {name: own[0][key] for name, own in runs.items() if key in own[0]}
        if len(set(digests.values())) > 1:
            raise SystemExit(f"The contenders disagree on {key}: {digests}")
    return dict(runs)


def targets(runs: dict[str, list[dict[str, Any]]], sizes: dict[str, float], is_text: bool) -> list[Target]:
    def middle(name: str, key: str = "seconds") -> float:
        return median(run[key] for run in runs[name] if key in run)

    def ratio(first: str, second: str) -> float:
        return median(run[first] / run[second] for run in runs["reads"])

    convert, uncompiled = middle("lightcoco convert"), "lightcoco convert, no compiler"
    found = [Target("Convert: peak PSS (MiB)", middle("lightcoco convert", "peak_mib"), 128)]
    if "lightcoco convert, 1 worker" in runs:
        speedup = middle("lightcoco convert, 1 worker") / convert
        found.append(Target("Convert: 1 worker / 2 workers", speedup, 1.6, True))
    if "hotcoco" in runs:
        for name in filter(runs.__contains__, ("lightcoco convert", "lightcoco, unasked")):
            found.append(Target(f"{name} / hotcoco's load", middle(name) / middle("hotcoco"), 0.3 if is_text else 0.6))
    if "pycocotools" in runs:
        load = middle("pycocotools")
        found.append(Target("Convert / pycocotools' load", convert / load, 0.25))
        if uncompiled in runs:
            found.append(Target("The same without a compiler", middle(uncompiled) / load, 0.6))
        if "reads" in runs:
            speedup = load / middle("reads", "open_ms") * 1e3
            found.append(Target("pycocotools' load / open to first record", speedup, 1000, True))
    if "reads" in runs:
        found += [
            Target("A coco record / pickle.loads", ratio("coco", "coco, pickle.loads"), 0.75),
            Target("A detectron2 record / pickle.loads", ratio("detectron2", "detectron2, pickle.loads"), 0.9),
            Target("The same without custom keys", ratio("standard keys", "standard keys, pickle.loads"), 0.9),
        ]
        if is_text:
            found.append(Target("A deepsolo record / pickle.loads", ratio("deepsolo", "deepsolo, pickle.loads"), 0.6))
    found.append(Target("Store / JSON", sizes["plain"], 0.4))
    if "zstd" in sizes:
        found.append(Target("zstd store / JSON", sizes["zstd"], 0.55))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--slow-repeats", type=int, default=2, help=f"for other options, and peers that take over {SLOW_SECONDS} s"
    )
    parser.add_argument("--skip", nargs="+", default=[], choices=NAMES, metavar="NAME")
    parser.add_argument("--only", nargs="+", choices=NAMES, metavar="NAME", help="besides the default conversion")
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    file = options.file.resolve(strict=True)
    with tempfile.TemporaryDirectory(prefix="peers-", dir=".") as name:
        folder = Path(name).absolute()
        runs = collect(file, folder, options)
        stores = {path.stem: Store.open(path) for path in folder.glob("*.lightcoco")}
        sizes = {kind: store.size / file.stat().st_size for kind, store in stores.items()}
    columns = {"seconds": "Time (s)", "peak_mib": "Peak memory (MiB)", "record_us": "A random record (µs)"}
    rows = [
        [name, *(spread([run[key] for run in own if key in run]) for key in columns), len(own)]
        for name, own in runs.items()
        if name != "reads"
    ]
    print_table(["", *columns.values(), "Runs"], rows)
    if reads := runs.get("reads"):
        print_table(["Reads", "µs, or as named"], [(key, spread([run[key] for run in reads])) for key in reads[0]])
    peers = [module for module, _ in CONTENDERS.values() if module not in ("shutil", "lightcoco")]
    report = {"machine": machine(*peers), "runs": runs, "sizes": sizes}
    finish(report, targets(runs, sizes, "bezier_pts" in stores["plain"].annotations.fields), options.json)


if __name__ == "__main__":
    main()
