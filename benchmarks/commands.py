"""The time and peak PSS of each tool as a whole command, beside pycocotools' load.

    python benchmarks/commands.py train.json --all

`validate` must find no error in the file. Unless its row says otherwise, a command reads a store and writes JSON.
"""

from __future__ import annotations

import resource
import shutil
import subprocess
from pathlib import Path
from statistics import median

import harness
from harness import Bench
from processes import INSIDE, LIGHTCOCO, PYTHON, call, run_whole

# {first} and {second} are the names of two categories. A file with only one has nothing to join, and renames it.
COMMANDS = {
    "validate-json": ("`validate` of the JSON, which converts it", "validate {file}"),
    "validate": ("`validate`", "validate in.lightcoco"),
    "plot": ("`info --plot`", "info in.lightcoco --plot out/info.png"),
    "id": ("`info --id`", "info in.lightcoco --id {image}"),
    "show": ("`show --category NAME --sample 16`", "show in.lightcoco --category {first} --sample 16 -o out/a.png"),
    "sample": ("`subset --sample 10000`", "subset in.lightcoco --sample 10000 -o out/a.json"),
    "exclude": ("`subset --exclude-category`", "subset in.lightcoco --exclude-category {first} -o out/a.json"),
    "rename": ("`subset --rename`", "subset in.lightcoco --rename {first}={second} -o out/a.json"),
    "drop": ("`subset --drop-invalid`", "subset in.lightcoco --drop-invalid -o out/a.json"),
    "repair": ("`subset --repair` of every annotation", "subset damaged.lightcoco --repair -o out/a.json"),
    "edit": ("`lightcoco.edit` of every box", "widen in.lightcoco out/a.json"),
    "edit-store": ("The same, to a store", "widen in.lightcoco out/a.lightcoco"),
    "split": ("`split`", "split in.lightcoco out/a.json=0.9 out/b.json=0.1"),
    "split-store": ("`split` in halves, to stores", "split in.lightcoco out/a.lightcoco=0.5 out/b.lightcoco=0.5"),
    "merge": ("`merge` of two halves", "merge a.lightcoco b.lightcoco -o out/a.json"),
    "merge-store": ("The same, to a store", "merge a.lightcoco b.lightcoco -o out/a.lightcoco"),
    "renumber": ("`merge` of a half with itself, which renumbers", "merge a.lightcoco a.lightcoco -o out/a.json"),
    "pseudo": (
        "`merge --same-images`, with 5 results for each image",
        "merge in.lightcoco results.lightcoco --same-images --min-score 0.5 -o out/a.json",
    ),
}
ROWS = {"load": "pycocotools' load", **{row: label for row, (label, _) in COMMANDS.items()}, "help": "`--help`"}
ONLY_WITH_ALL = {"repair", "edit-store", "split", "merge-store"}
_LOAD = "import os, sys; from pycocotools.coco import COCO; COCO(sys.argv[1]); os._exit(0)"


def run_tool(command: str, names: dict[str, str]) -> dict[str, float]:
    words = [word.format(**names) for word in command.split()]
    program = [*PYTHON, INSIDE / "editing.py"] if words[0] == "widen" else LIGHTCOCO
    Path("out").mkdir()
    figures = run_whole([*program, *words])
    shutil.rmtree("out")
    return figures


def help_seconds() -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*LIGHTCOCO, "--help"], stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(bench: Bench) -> None:
    bench.forget()
    file = Path("source.json")  # so that its own store is none of those that `prepare` makes
    if not file.exists():
        file.symlink_to(bench.file)
    bench.measure("load", run_whole, [*PYTHON, "-c", _LOAD, file])
    names = {"file": file, **call("editing.py", "prepare", file)}
    if bench.wants("repair"):
        call("editing.py", "damage", "in.lightcoco", "damaged.lightcoco")
    for row, (_, command) in COMMANDS.items():
        bench.measure(row, run_tool, command, names)
    bench.measure("help", lambda: {"cpu_seconds": median(help_seconds() for _ in range(5))})


def report(bench: Bench) -> None:
    bench.show(bench.heading(), {"seconds": "Time (s)", "peak": "Peak PSS (MiB)"})
    for row in COMMANDS:
        bench.check(f"{row}: peak (MiB)", bench.figure(row, "peak"), most=400)
        if row != "repair":  # which checks every record twice and writes it twice
            bench.check(f"{row} / load: time", bench.ratio(row, "load", "seconds"), most=1)
    bench.check("help: CPU seconds", bench.figure("help", "cpu_seconds"), most=0.3)


if __name__ == "__main__":
    parser = harness.parser(__doc__, ROWS, "coco")
    parser.set_defaults(only=set(ROWS) - ONLY_WITH_ALL)
    more = f"also {', '.join(sorted(ONLY_WITH_ALL))}"
    parser.add_argument("--all", dest="only", action="store_const", const=list(ROWS), help=more)
    harness.main(ROWS, parser.parse_args(), measure, report)
