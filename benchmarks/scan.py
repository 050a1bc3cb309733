"""The kernel's scan on one core, in MB of annotations per CPU second.

    python benchmarks/scan.py train.json --against ../earlier-checkout

The other checkout's kernel must be built in place. The kernels take turns on the same chunks, and must agree.
"""

from __future__ import annotations

import argparse
import time
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from statistics import median
from typing import Any, Callable

from common import MIB, print_table

from lightcoco._convert.limits import reuse_freed_memory
from lightcoco._convert.scan.walk import key_table
from lightcoco._kernel import backend
from lightcoco._kernel.layout import Role

CHUNK_BYTES, OVERHANG, CHUNKS = 4 * MIB, MIB, 8


def kernel_of(checkout: Path) -> Any:
    spec: Any = spec_from_file_location("other._native", checkout / f"lightcoco/_kernel/_native{EXTENSION_SUFFIXES[0]}")
    return module_from_spec(spec)


def measure(file: Path, scanners: dict[str, Callable[..., Any]], repeats: int) -> dict[str, list[float]]:
    with open(file, "rb") as stream:
        head = stream.read(64 * MIB)
        stream.seek(head.index(b"[", head.index(b'"annotations"')) + 1)
        text = stream.read(CHUNKS * (CHUNK_BYTES + OVERHANG))
    keys = key_table([text[:MIB]])
    speeds: dict[str, list[float]] = {name: [] for name in scanners}
    for _ in range(repeats):
        start = 0
        while start + CHUNK_BYTES + OVERHANG < len(text):
            results = []
            for name, scan in scanners.items():
                started = time.thread_time()
                results.append(scan(text, start, start + CHUNK_BYTES, True, False, Role.ANNOTATIONS, keys))
                speeds[name].append((results[-1][1] - start) / 1e6 / (time.thread_time() - started))
            if any(result != results[0] for result in results):
                raise SystemExit("The kernels disagree.")
            start = results[0][1]
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE", help="with 10 MB of annotations or more")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    scanners = {"This kernel": backend.scan, "Without vectors": lambda *arguments: backend.scan(*arguments, False)}
    if options.against:
        scanners[str(options.against)] = kernel_of(options.against).scan
    reuse_freed_memory()  # as in a conversion
    speeds = measure(options.file, scanners, options.repeats)
    last = list(speeds.values())[-1]
    rows = [(name, median(own), median(a / b for a, b in zip(own, last))) for name, own in speeds.items()]
    print_table(["", "MB/s", "Times the last row"], rows)


if __name__ == "__main__":
    main()
