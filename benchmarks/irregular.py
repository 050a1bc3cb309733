"""How fast files convert that are less regular than the workloads.

    python benchmarks/irregular.py train.json

Each variant is the given file with one change. Conversions run in this process, so that imports do not blur the rates.
"""

from __future__ import annotations

import argparse
import itertools
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from common import Target, finish, machine, print_table, spread

import lightcoco

_CROWD = rb'"iscrowd"'
_KEYPOINTS = str([value for n in range(17) for value in ((0, 0, 0) if n % 3 == 0 else (100 + 19 * n, 37 * n, 2))])


def variants(text: bytes) -> dict[str, bytes]:
    counter = itertools.count()
    return {
        "as it is": text,
        "a key on 0.1% of annotations": re.sub(
            _CROWD, lambda m: b'"rare": 1, ' * (next(counter) % 1000 == 7) + m[0], text
        ),
        "keypoints": text.replace(_CROWD, b'"keypoints": %s, %s' % (_KEYPOINTS.encode(), _CROWD)),
        "17-digit floats": re.sub(rb"(?<=\d\.\d\d)(?=[,\]])", b"314159265359", text),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="irregular-", dir=".") as folder:
        paths = {}
        for name, text in variants(options.file.read_bytes()).items():
            paths[name] = Path(folder, f"{len(paths)}.json")
            paths[name].write_bytes(text)
        rates: dict[str, list[float]] = {name: [] for name in paths}
        for _, (name, path) in itertools.product(range(options.repeats), paths.items()):
            os.sync()
            started = time.perf_counter()
            store = lightcoco.convert(path)
            rates[name].append(path.stat().st_size / 1e6 / (time.perf_counter() - started))
            shutil.rmtree(store)
    print_table(["", "MB/s"], [(name, spread(values)) for name, values in rates.items()])
    plain, *others = ((name, median(values)) for name, values in rates.items())
    targets = [Target(f"MB/s with {name} / without", rate / plain[1], 0.75, True) for name, rate in others]
    finish({"machine": machine(), "rates": rates}, targets, options.json)


if __name__ == "__main__":
    main()
