"""`json.load` and an index under `lightcoco run`, against plain Python: the time and the peak, before any move.

    python benchmarks/load.py [--scale 0.2] [--repeats 3]

Each load is in a fresh process. Its peak is counted from where the process stood before it.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, Iterator

from common import LIGHTCOCO, MIB, Target, finish, generated, machine, print_table

TIME_LIMIT = 0.6
PEAK_LIMITS = {"coco": 0.4, "LVIS": 0.4, "syntext": 0.6, "instruction lists": 0.75}
LINES = "instructions as JSON Lines, in a builder"

SCRIPT = """
import json, re, sys, time

def resident(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read()).group(1)) / 1024

def build(self=None):
    with open(sys.argv[1], encoding="utf-8") as file:
        content = [json.loads(line) for line in file] if self else json.load(file)
    records, key = (content["annotations"], "image_id") if type(content) is dict else (content, "image")
    index = {}
    for record in records:
        index.setdefault(record[key], []).append(record)
    seconds = time.perf_counter() - started, time.process_time() - computed
    print(json.dumps([*seconds, resident("VmHWM") - before]))

if sys.argv[1].endswith(".jsonl"):
    from torch.utils.data import Dataset
    build = type("Lines", (Dataset,), {"__init__": build})
before, started, computed = resident("VmRSS"), time.perf_counter(), time.process_time()
build()
"""


def as_lvis(coco: Path) -> Path:
    """LVIS has 1,203 categories, no crowds, areas to two places, and lists of categories for each image."""
    content, rng = json.loads(coco.read_bytes()), random.Random(0)
    content["annotations"] = [each for each in content["annotations"] if not each.pop("iscrowd")]
    for each in content["annotations"]:
        each.update(area=round(each["area"], 2), category_id=rng.randint(1, 1203))
    for each in content["images"]:
        each["coco_url"] = f"http://images.cocodataset.org/train2017/{each.pop('file_name')}"
        each.update(neg_category_ids=rng.sample(range(1, 1204), 9), not_exhaustive_category_ids=[])
    coco.with_name("lvis.json").write_text(json.dumps(content))
    return coco.with_name("lvis.json")


def instructions(count: int) -> Iterator[dict[str, Any]]:
    """As LLaVA's: a few prompts recur, and the other questions and all answers are free text."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(5000)]

    def text(least: int, most: int) -> str:
        return " ".join(rng.choices(words, k=rng.randint(least, most)))

    prompts = [f"<image>\n{text(5, 15)}" for _ in range(20)]
    for number in range(count):
        turns = []
        for question in [rng.choice(prompts), *(text(5, 15) for _ in range(rng.randrange(6)))]:
            turns += [{"from": "human", "value": question}, {"from": "gpt", "value": text(1, 60)}]
        yield {"id": f"{number:012d}", "image": f"train2017/{rng.randrange(count):012d}.jpg", "conversations": turns}


def workloads(scale: float, folder: str) -> dict[str, Path]:
    coco, listed, lines = generated("coco", scale, folder), Path(folder, "list.json"), Path(folder, "lines.jsonl")
    records = list(instructions(round(scale * 400_000)))
    listed.write_text(json.dumps(records, indent=2))
    lines.write_text("".join(json.dumps(each) + "\n" for each in records))
    syntext = generated("syntext", scale, folder)
    return {"coco": coco, "LVIS": as_lvis(coco), "syntext": syntext, "instruction lists": listed, LINES: lines}


def measure(path: Path, repeats: int) -> list[list[float]]:
    """For plain Python and for `run`: the medians of the seconds, the CPU seconds and the peak."""
    commands = [[*prefix, sys.executable, "-c", SCRIPT, str(path)] for prefix in ([], [*LIGHTCOCO, "run"])]
    runs = [
        [json.loads(subprocess.run(each, capture_output=True, check=True).stdout) for each in commands]
        for _ in range(repeats)
    ]
    return [list(map(median, zip(*side))) for side in zip(*runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=0.2, help="of COCO train2017 and Curved SynText")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--output", type=Path, help="also write the results as JSON")
    options = parser.parse_args()
    rows, targets = [], []
    with tempfile.TemporaryDirectory() as folder:
        for name, path in workloads(options.scale, folder).items():
            plain, run = measure(path, options.repeats)
            rows.append([name, path.stat().st_size / MIB, *(value for pair in zip(plain, run) for value in pair)])
            if name in PEAK_LIMITS:
                targets.append(Target(f"{name}: time / plain Python's", run[0] / plain[0], TIME_LIMIT))
                targets.append(Target(f"{name}: peak / plain Python's", run[2] / plain[2], PEAK_LIMITS[name]))
    header = ["", "File, MiB", *(f"{what}, {who}" for what in ("s", "CPU s", "Peak MiB") for who in ("plain", "run"))]
    print_table(header, rows)
    finish({"machine": machine(), "loads": [dict(zip(header, row)) for row in rows]}, targets, options.output)


if __name__ == "__main__":
    main()
