"""Converting a file in several ways, beside loading it with every peer that is installed.

    python benchmarks/peers.py train.json --repeats 3 --slow-repeats 1
    python benchmarks/peers.py --only convert unasked hotcoco

The file's images must be in the order of their ids.
"""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import harness
import workloads
from harness import Bench
from processes import LIGHTCOCO, PYTHON, RUN, call, run_whole

ROWS = {
    "copy": "Copy the file and sync",
    "msgspec": "One validating scan (msgspec)",
    "convert": "`lightcoco convert --workers 2`",
    "one-worker": "`--workers 1`",
    "none": "`--compression none`",
    "zstd": "`--compression zstd`",
    "uncompiled": "Without a compiler",
    "tenth": "A generated file of a tenth of the size",
    "combine": "`--combine` of files with one image each",
    "unasked": "`COCO(file)` at a first start of `lightcoco run`",
    "open": "Opening the store",
    "hotcoco": "hotcoco",
    "datasets": "Hugging Face datasets",
    "orjson": "orjson, whole file",
    "pycocotools": "pycocotools",
    "faster": "faster-coco-eval",
    "mmengine": "mmengine's serialised list",
    "detectron2": "detectron2's pickled list",
    "regular": "`lightcoco.convert` of the file as it is",
    "rare-key": "With a key on 0.1% of the annotations",
    "keypoints": "With keypoints",
    "floats": "With 17-digit floats",
    "scan": "The kernel's scan alone, on one core",
    "scalar-scan": "The same without vector instructions",
}
COLUMNS = {"seconds": "Time (s)", "peak": "Peak (MiB)", "size": "Store / JSON", "record": "A record (µs)"}

_HIDE_KERNEL = """import runpy, sys
sys.modules["lightcoco._kernel._native"] = None
runpy.run_module("lightcoco", run_name="__main__")"""
CONVERSIONS = {
    "convert": [*LIGHTCOCO, "convert", "--workers", 2],
    "one-worker": [*LIGHTCOCO, "convert", "--workers", 1],
    "none": [*LIGHTCOCO, "convert", "--workers", 2, "--compression", "none"],
    "zstd": [*LIGHTCOCO, "convert", "--workers", 2, "--compression", "zstd"],
    "uncompiled": [*PYTHON, "-c", _HIDE_KERNEL, "convert", "--workers", 2],
}
# The module that each needs, and its function in inside/contenders.py.
PEERS = {
    "copy": ("shutil", "copy"),
    "msgspec": ("msgspec", "validating_scan"),
    "hotcoco": ("hotcoco", "coco_class", "hotcoco"),
    "datasets": ("datasets", "hugging_face"),
    "orjson": ("orjson", "whole_file"),
    "pycocotools": ("pycocotools", "coco_class", "pycocotools.coco"),
    "faster": ("faster_coco_eval", "coco_class", "faster_coco_eval"),
    "mmengine": ("mmengine", "serialised_list"),
    "detectron2": ("detectron2", "pickled_list"),
}
FOR_LINES = {*CONVERSIONS, "copy", "tenth", "open", "datasets"}
SLOW_SECONDS = 5
STORE = Path("out.lightcoco")


def bytes_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def convert(bench: Bench, command: list[Any], source: Path) -> dict[str, float]:
    """Sampling takes a share of the cores, so the peak comes from a run of its own, in the first turn."""
    figures = {}
    for is_sampled in [True, False] if bench.turn == 0 else [False]:
        bench.forget()
        os.sync()
        figures.update(run_whole([*command, source, "-o", STORE], is_sampled))
    return {**figures, "bytes": bytes_of(source), "size": bytes_of(STORE) / bytes_of(source)}


def combine(bench: Bench) -> dict[str, float]:
    parts = bench.generated("parts")
    figures = convert(bench, [*LIGHTCOCO, "convert", "--combine"], parts)
    if call("contenders.py", "annotations", STORE) != workloads.MASKS_IN_A_PART * len(os.listdir(parts)):
        raise SystemExit("Annotations are missing from the combined store.")
    return figures


def convert_variant(bench: Bench, variant: str) -> dict[str, float]:
    file = Path(f"variant-{variant}.json")
    if not file.exists():
        file.write_bytes(workloads.VARIANTS[variant](bench.file.read_bytes()))
    bench.forget()
    os.sync()
    return call("contenders.py", "conversion_rate", file)


def measure(bench: Bench) -> None:
    options, file = bench.options, bench.file
    if bench.kind == "odvg":
        options.only = FOR_LINES.intersection(options.only)
    if bench.turn == options.slow_repeats:
        slow = [row for row, runs in bench.runs.items() if runs and runs[0].get("seconds", 0) > SLOW_SECONDS]
        options.only = set(options.only).difference(slow)

    for row, command in CONVERSIONS.items():
        bench.measure(row, convert, bench, command, file)
    bench.measure("tenth", lambda: convert(bench, CONVERSIONS["convert"], bench.generated(bench.kind, 0.1)))
    bench.measure("combine", combine, bench)
    bench.forget()
    bench.measure("unasked", call, "contenders.py", "unasked", file, launcher=RUN)
    if bench.wants("open"):
        run_whole([*LIGHTCOCO, "convert", file, "-o", STORE], is_sampled=False)
        bench.record("open", call("contenders.py", "stored", STORE, bench.kind))
    for row, (module, *function) in PEERS.items():
        if find_spec(module):
            bench.forget()
            bench.measure(row, call, "contenders.py", *function, file)
    for variant in workloads.VARIANTS:
        bench.measure(variant, convert_variant, bench, variant)
    bench.measure("scan", call, "contenders.py", "scan_rate", file, "vectors")
    bench.measure("scalar-scan", call, "contenders.py", "scan_rate", file, "scalars")


def report(bench: Bench) -> None:
    figure, ratio, size = bench.figure, bench.ratio, bench.file.stat().st_size
    bench.show(bench.heading(), COLUMNS)
    bench.show(bench.heading(), {"rate": "MB/s"})
    bench.check_equal("sample", ROWS)

    if bench.kind == "odvg":
        bench.check("convert: peak (MiB)", figure("convert", "peak"), most=200)
        bench.check("convert / datasets: time", ratio("convert", "datasets", "seconds"), most=1)
        bench.check("open / datasets: a record", ratio("open", "datasets", "record"), most=1)
        return
    bench.check("convert: peak (MiB)", figure("convert", "peak"), most=128 if size < 1e9 else 400)
    bench.check("combine: peak (MiB)", figure("combine", "peak"), most=400)
    bench.check("convert: store / JSON", figure("convert", "size"), most=0.4)
    bench.check("zstd: store / JSON", figure("zstd", "size"), most=0.55)
    bench.check("one-worker / convert: time", ratio("one-worker", "convert", "seconds"), least=1.6)
    slowing = ratio("convert", "tenth", "seconds") / ratio("convert", "tenth", "bytes")
    bench.check("convert / tenth: time for each byte", slowing, most=1.15)
    for row in ("convert", "unasked"):
        limit = 0.3 if bench.kind == "syntext" else 0.6
        bench.check(f"{row} / hotcoco: time", ratio(row, "hotcoco", "seconds"), most=limit)
    for row, limit in {"convert": 0.25, "uncompiled": 0.6, "open": 0.001}.items():
        bench.check(f"{row} / pycocotools: time", ratio(row, "pycocotools", "seconds"), most=limit)
    for row in ("rare-key", "keypoints", "floats"):
        bench.check(f"{row} / regular: MB/s", ratio(row, "regular", "rate"), least=0.75)


if __name__ == "__main__":
    parser = harness.parser(__doc__, ROWS, "coco", repeats=3)
    parser.add_argument("--slow-repeats", type=int, default=1, help=f"of rows that take over {SLOW_SECONDS} s")
    harness.main(ROWS, parser.parse_args(), measure, report)
