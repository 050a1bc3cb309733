"""Time each command on a file, and find its peak PSS over all its processes, beside pycocotools' load.

    python benchmarks/commands.py train_96voc.json --json commands.json

The targets: under 400 MiB and faster than pycocotools, and `--help` in under 0.3 s of CPU time. In a scratch folder,
`in.json` is a link to the file. The first command therefore includes its conversion, and the others read that store.
"""

from __future__ import annotations

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from lightcoco._watch.sampler import sample_tree

MIB = 1 << 20
MOST_PSS, MOST_HELP_SECONDS = 400 * MIB, 0.3
LIGHTCOCO = [sys.executable, "-m", "lightcoco"]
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


def measure(command: list[str], folder: str, interval: float) -> dict[str, Any]:
    with tempfile.TemporaryFile() as errors:
        started, peak = time.monotonic(), 0
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors) as process:
            while process.poll() is None:
                peak = max(peak, sum(sample.pss for sample in sample_tree(process.pid)))
                time.sleep(interval)
        seconds = time.monotonic() - started
        errors.seek(0)
        message = errors.read().decode(errors="replace")
    found_errors = "validate" in command and process.returncode == 1 and not re.search("error:|Traceback", message)
    if process.returncode and not found_errors:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}:\n{message}")
    return {"seconds": seconds, "peak_pss": peak}


def cpu_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def benchmark(source: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="commands-", dir=source.parent) as folder:
        # Reading the PSS of gigabytes takes long enough to slow the process, so that one is sampled less often.
        baseline, commands = measure([*LOAD, str(source)], folder, 0.25), []
        Path(folder, "in.json").symlink_to(source)
        for command in COMMANDS:
            result = measure([*LIGHTCOCO, *command.split()], folder, 0.04)
            met = result["peak_pss"] < MOST_PSS and result["seconds"] < baseline["seconds"]
            commands.append({"command": command, **result, "met": met})
            for output in Path(folder).glob("*.json"):
                output.unlink()
    startup = statistics.median(cpu_seconds([*LIGHTCOCO, "--help"]) for _ in range(5))
    return {
        "file": {"name": source.name, "size": source.stat().st_size},
        "pycocotools": baseline,
        "commands": commands,
        "help": {"cpu_seconds": startup, "met": startup < MOST_HELP_SECONDS},
    }


def markdown(report: dict[str, Any]) -> str:
    def row(name: str, result: dict[str, Any], verdict: str) -> str:
        return f"| {name} | {result['seconds']:.1f} | {result['peak_pss'] / MIB:,.0f} | {verdict} |"

    verdicts, startup = {True: "met", False: "missed"}, report["help"]
    return "\n".join(
        [
            "| Command | Wall time, s | Peak PSS, MiB | Target |",
            "|---|---:|---:|---|",
            row("pycocotools `COCO(FILE)`", report["pycocotools"], ""),
            *(row(f"`{each['command']}`", each, verdicts[each["met"]]) for each in report["commands"]),
            f"| `--help` | {startup['cpu_seconds']:.2f} (CPU) | | {verdicts[startup['met']]} |",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--json", type=Path, metavar="OUT", help="also save the figures here")
    options = parser.parse_args()
    figures = benchmark(options.file.resolve())
    print(markdown(figures))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
