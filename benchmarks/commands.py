"""Time each command on a file, and find its peak PSS over all its processes, beside pycocotools' load.

    python benchmarks/commands.py train_96voc.json --json commands.json

The targets: under 400 MiB and faster than pycocotools, and `--help` in under 0.3 s of CPU time. In a scratch folder,
`in.json` is a link to the file. The first command therefore includes its conversion, and the others read that store.
"""

from __future__ import annotations

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import LIGHTCOCO, Target, finish, machine, print_table, run_watched, warm

LOAD = [sys.executable, "-c", "import os, sys; from pycocotools.coco import COCO; COCO(sys.argv[1]); os._exit(0)"]
COMMANDS = (
    "validate in.json",
    "validate in.lightcoco",
    "info in.lightcoco --plot info.png",
    "show in.lightcoco --sample 16 -o show.png",
    "subset in.lightcoco --sample 10000 -o subset.json",
    "split in.lightcoco train.json=0.9 val.json=0.1",
    "split in.lightcoco a.lightcoco=0.9 b.lightcoco=0.1",
    "merge a.lightcoco b.lightcoco -o merged.json",
    "merge a.lightcoco b.lightcoco -o merged.lightcoco",
)


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE", help="one in which validate finds no error")
    parser.add_argument("--json", type=Path, metavar="OUT", help="also save the figures here")
    options = parser.parse_args()
    source, results = options.file.resolve(strict=True), {}
    warm(source)
    with tempfile.TemporaryDirectory(prefix="commands-", dir=".") as folder:
        # Reading the PSS of gigabytes takes long enough to slow the process, so that one is sampled less often.
        baseline = run_watched([*LOAD, source], 0.25)
        Path(folder, "in.json").symlink_to(source)
        for command in COMMANDS:
            results[command] = run_watched([*LIGHTCOCO, *command.split()], cwd=folder)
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
            max(each["seconds"] for each in results.values()) / baseline["seconds"],
            1,
        ),
        Target("CPU seconds of --help", statistics.median(cpu_seconds([*LIGHTCOCO, "--help"]) for _ in range(5)), 0.3),
    ]
    finish({"machine": machine("pycocotools"), "pycocotools": baseline, "commands": results}, targets, options.json)


if __name__ == "__main__":
    main()
