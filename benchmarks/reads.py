"""The time of one random read, beside unpickling the same record; and an epoch that starts with a cold page cache.

python benchmarks/reads.py --workload syntext
python benchmarks/reads.py train.json --only coco detectron2 arrays

The rows of moved data use a generated file of a fifth of the size.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Callable

import harness
from harness import Bench
from processes import LIGHTCOCO, call, run_whole

ROWS = {
    "coco": "`coco` format",
    "detectron2": "`detectron2` format",
    "standard": "The same with `extra_annotation_keys=[]`",
    "deepsolo": "`deepsolo` format",
    "arrays": "`arrays(i)`",
    "zstd": "`coco` format, from a `zstd` store",
    "tenth": "`coco` format, from a generated file of a tenth of the size",
    "kept": "A record that `share` has moved",
    "fresh": "A moved record as a fresh copy, which keeps no edit",
    "query": "One image's annotations from a moved `COCO`, beside the real one",
    "cold": "Read-ahead, as shipped",
    "cold-random": "`MADV_RANDOM`",
}
COLUMNS = {"read": "lightcoco (µs)", "baseline": "`pickle.loads` (µs)"}
COLD_COLUMNS = {"first": "First 1,000 records (s)", "fetched": "Read by then (MiB)", "epoch": "Epoch (s)"}
# The longest time, as a multiple of the baseline's.
LIMITS = {"coco": 0.75, "detectron2": 0.9, "standard": 0.9, "deepsolo": 0.6, "kept": 2.5, "fresh": 1.2, "query": 8}


def store_of(file: Path, compression: str = "packed") -> Path:
    store = Path(f"{file.stem}-{compression}.lightcoco")
    if not store.exists():
        run_whole([*LIGHTCOCO, "convert", file, "-o", store, "--compression", compression], is_sampled=False)
    harness.warm(store)
    return store


def measure(bench: Bench) -> None:
    def measure_together(rows: list[str], function: str, file: Callable[[], Path], *arguments: str) -> None:
        if wanted := list(filter(bench.wants, rows)):
            for row, figures in call("timings.py", function, file(), *arguments, *wanted).items():
                bench.record(row, figures)

    file, is_text = bench.file, bench.kind == "syntext"
    formats = ["coco", "detectron2", "standard", *["deepsolo"] * is_text, "arrays"]
    measure_together(formats, "stored", lambda: store_of(file))
    measure_together(["zstd"], "stored", lambda: store_of(file, "zstd"))
    measure_together(["tenth"], "stored", lambda: store_of(bench.generated(bench.kind, 0.1)))
    # These build their records in Python first, which at the full size takes minutes.
    fifth = partial(bench.generated, bench.kind, 0.2)
    measure_together(["kept", "fresh"], "moved", fifth, "Words" if is_text else "Boxes")
    bench.measure("query", lambda: call("timings.py", "query", fifth()))
    for row in filter(bench.wants, ["cold", "cold-random"]):
        bench.record(row, call("timings.py", "cold", store_of(file), row))


def report(bench: Bench) -> None:
    def relative(row: str) -> float:
        return bench.figure(row, "read") / bench.figure(row, "baseline")

    bench.show(bench.heading(), COLUMNS)
    bench.show(bench.heading(), COLD_COLUMNS)
    for row, limit in LIMITS.items():
        bench.check(f"{row} / its baseline", relative(row), most=limit)
    bench.check("coco / tenth, each relative to its baseline", relative("coco") / relative("tenth"), most=1.3)


if __name__ == "__main__":
    harness.main(ROWS, harness.parser(__doc__, ROWS, "syntext", repeats=3).parse_args(), measure, report)
