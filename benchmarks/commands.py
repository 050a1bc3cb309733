"""Time each command on a file, and find its peak PSS over all its processes, beside pycocotools' load.

    python benchmarks/commands.py train_96voc.json --json commands.json

The targets: under 400 MiB and faster than pycocotools, and `--help` in under 0.3 s of CPU time. In a scratch folder,
`in.json` is a link to the file. The first command therefore includes its conversion, and the others read that store.
Merging half of the file with itself renumbers every id of the second half. In `damaged.lightcoco`, every annotation
lacks `iscrowd` and has an area of 0. `edit` stands for `lightcoco.edit`.
"""

from __future__ import annotations

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import LIGHTCOCO, Target, finish, machine, print_table, run_watched, warm

from lightcoco._store.reader import Store

LOAD = [sys.executable, "-c", "import os, sys; from pycocotools.coco import COCO; COCO(sys.argv[1]); os._exit(0)"]
EDIT = """import lightcoco, sys
def widen(record):
    for each in record["annotations"]:
        each["bbox"][2] += 1
    return record
lightcoco.edit(*sys.argv[1:], widen)
"""
DAMAGE = """import lightcoco
def damage(record):
    for each in record["annotations"]:
        del each["iscrowd"]
        each["area"] = 0
    return record
lightcoco.edit("in.lightcoco", "damaged.lightcoco", damage)
"""
# {first} and {second} are the names of two categories. A file with only one has nothing to join, and renames it.
COMMANDS = (
    "validate in.json",
    "info in.lightcoco --plot info.png",
    "info in.lightcoco --id {image}",
    "show in.lightcoco --category {first} --sample 16 -o show.png",
    "subset in.lightcoco --sample 10000 -o subset.json",
    "subset in.lightcoco --exclude-category {first} -o excluded.json",
    "subset in.lightcoco --rename {first}={second} -o renamed.json",
    "subset in.lightcoco --drop-invalid -o valid.json",
    "edit in.lightcoco edited.json",
    "split in.lightcoco a.lightcoco=0.5 b.lightcoco=0.5",
    "merge a.lightcoco b.lightcoco -o merged.json",
    "merge a.lightcoco a.lightcoco -o renumbered.json",
    "merge in.lightcoco results.lightcoco --same-images --min-score 0.5 -o pseudo.json",
)
# It checks every record twice and writes it twice, so the limit on time does not hold for it.
REPAIR = "subset damaged.lightcoco --repair -o repaired.json"
MORE = (
    REPAIR,
    "validate in.lightcoco",
    "split in.lightcoco train.json=0.9 val.json=0.1",
    "merge a.lightcoco b.lightcoco -o merged.lightcoco",
    "edit in.lightcoco edited.lightcoco",
)
RESULTS_PER_IMAGE = 5


def prepare(folder: Path) -> dict[str, Any]:
    """Make a store of results for the dataset's images. Returns the names that the commands use."""
    store = Store.open(folder / "in.lightcoco")
    first, second = [*store.categories, {"name": "renamed"}][:2]
    ids = [key for block in store.scan() for key in block.image_ids(block.is_live().nonzero()[0])]
    results = [
        {"image_id": key, "category_id": first["id"], "bbox": [n, 2.25, 30.5, 40.75], "score": n / RESULTS_PER_IMAGE}
        for key in ids
        for n in range(RESULTS_PER_IMAGE)
    ]
    (folder / "results.json").write_text(json.dumps(results))
    subprocess.run([*LIGHTCOCO, "convert", "results.json"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return {"image": ids[0], "first": first["name"], "second": second["name"]}


def arguments(command: str, names: dict[str, Any]) -> list[str]:
    words = [word.format(**names) for word in command.split()]
    return [sys.executable, "-c", EDIT, *words[1:]] if words[0] == "edit" else [*LIGHTCOCO, *words]


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE", help="one in which validate finds no error")
    parser.add_argument("--json", type=Path, metavar="OUT", help="also save the figures here")
    parser.add_argument("--all", action="store_true", help="also time a repair, and other inputs and outputs")
    options = parser.parse_args()
    source, results = options.file.resolve(strict=True), {}
    warm(source)
    with tempfile.TemporaryDirectory(prefix="commands-", dir=".") as folder:
        # Reading the PSS of gigabytes takes long enough to slow the process, so that one is sampled less often.
        baseline = run_watched([*LOAD, source], 0.25)
        Path(folder, "in.json").symlink_to(source)
        names: dict[str, Any] = {}
        for command in COMMANDS + MORE * options.all:
            if command == REPAIR:
                subprocess.run([sys.executable, "-c", DAMAGE], cwd=folder, check=True)
            results[command] = run_watched(arguments(command, names), cwd=folder)
            names = names or prepare(Path(folder))
            for output in Path(folder).glob("*.json"):
                output.unlink()
    rows = [
        ["pycocotools' load", *baseline.values()],
        *([f"`{name}`", *each.values()] for name, each in results.items()),
    ]
    print_table(["", "Time (s)", "Peak PSS (MiB)"], rows)
    targets = [
        Target("The highest peak PSS (MiB)", max(each["peak_mib"] for each in results.values()), 400),
        Target(
            "The slowest / pycocotools' load",
            max(each["seconds"] for name, each in results.items() if name != REPAIR) / baseline["seconds"],
            1,
        ),
        Target("CPU seconds of --help", statistics.median(cpu_seconds([*LIGHTCOCO, "--help"]) for _ in range(5)), 0.3),
    ]
    finish({"machine": machine("pycocotools"), "pycocotools": baseline, "commands": results}, targets, options.json)


if __name__ == "__main__":
    main()
