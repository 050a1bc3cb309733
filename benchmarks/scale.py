"""One workload at two sizes, with a line fitted through them; or very many small files.

python benchmarks/scale.py small.json large.json
python benchmarks/scale.py --files 100000
"""

from __future__ import annotations

import argparse
import json
import random
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from common import Target, finish, in_fresh_process, machine, print_table, run_convert, warm

from lightcoco._store.reader import Store

COLUMNS = {
    "gigabytes": "JSON (GB)",
    "seconds": "Convert (s)",
    "peak_mib": "Peak PSS (MiB)",
    "store": "Store (GB)",
    "open_ms": "Open (ms)",
    "private_mib": "Private (MiB)",
    "coco": "A record (µs)",
    "relative": "A record / pickle.loads",
}


def measure(file: Path, store: Path, repeats: int) -> dict[str, Any]:
    warm(file)
    peak = run_convert(file, store, interval=0.1)["peak_mib"]
    seconds = median(run_convert(file, store)["seconds"] for _ in range(repeats))
    warm(store)
    reads = [in_fresh_process("reads.py", store) for _ in range(repeats)]
    middle = {key: median(run[key] for run in reads) for key in reads[0]}
    middle["relative"] = median(run["coco"] / run["coco, pickle.loads"] for run in reads)
    sizes = {"gigabytes": file.stat().st_size / 1e9, "store": Store.open(store).size / 1e9}
    return {**sizes, "seconds": seconds, "peak_mib": peak, **middle}


def two_sizes(files: list[Path], folder: Path, repeats: int) -> tuple[Any, list[Target]]:
    small, large = (measure(file, folder / "store", repeats) for file in files)
    print_table(["", *COLUMNS.values()], [[f.name, *map(r.get, COLUMNS)] for f, r in zip(files, (small, large))])
    slope = (large["seconds"] - small["seconds"]) / (large["gigabytes"] - small["gigabytes"])
    print(f"\nconvert = {small['seconds'] - slope * small['gigabytes']:.1f} s + {slope:.1f} s for each GB")
    growth = large["gigabytes"] / small["gigabytes"]
    return [small, large], [
        Target("Convert, large / small", large["seconds"] / small["seconds"], 1.15 * growth),
        Target("Convert: peak PSS (MiB)", large["peak_mib"], 400),
        # The two sizes are read minutes apart, so each is taken relative to unpickling in the same process.
        Target("A record, large / small", large["relative"] / small["relative"], 1.3),
    ]


def many_files(count: int, folder: Path) -> tuple[Any, list[Target]]:
    """Files of SA-1B's shape, with fewer masks each."""
    rng, results = random.Random(0), {}
    (parts := folder / "parts").mkdir()
    for low, high in ((0, count // 10), (count // 10, count)):
        for id in range(low, high):
            masks = [
                {
                    "id": 8 * id + n,
                    "bbox": [1, 2, 30, 40],
                    "segmentation": {"size": [600, 800], "counts": f"{rng.getrandbits(2000):x}"},
                }
                for n in range(8)
            ]
            image = {"image_id": id, "width": 800, "height": 600, "file_name": f"sa_{id}.jpg"}
            (parts / f"sa_{id}.json").write_text(json.dumps({"image": image, "annotations": masks}))
        results[high] = run_convert(parts, folder / "store", "--combine", interval=0.1)
        if Store.open(folder / "store").annotations.count != 8 * high:
            raise SystemExit("annotations are missing from the store")
    print_table(
        ["Files", "Convert (s)", "Peak PSS (MiB)"], [[files, *result.values()] for files, result in results.items()]
    )
    return results, [Target("Convert: peak PSS (MiB)", results[count]["peak_mib"], 400)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--files", type=int, help="generate and combine this many files instead")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="OUT")
    options = parser.parse_args()
    if not options.files and len(options.sources) != 2:
        parser.error("name a small and a large file, or pass --files")
    with tempfile.TemporaryDirectory(prefix="scale-", dir=".") as name:
        folder = Path(name).absolute()
        results, targets = (
            many_files(options.files, folder) if options.files else two_sizes(options.sources, folder, options.repeats)
        )
    finish({"machine": machine(), "results": results}, targets, options.json)


if __name__ == "__main__":
    main()
