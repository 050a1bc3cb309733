"""A large ODVG file in JSON Lines on several ranks, beside mmdet's way and Hugging Face datasets.

    python benchmarks/lines.py --json lines.json

The file is generated: 2 GB at --scale 1, of lines that have their own file name and one of 20,000 captions with its
regions. The page cache is warm. Memory is the PSS of all ranks, above a run that only imports.

mmdet's way parses every line into a list in each rank, which few machines can hold. So it runs on the file's first
--prefix bytes, and its peak and start-up are multiplied by the ratio of the sizes. Ranks read one shuffled epoch; those
of datasets stop after 20,000 records each. Its conversion leaves out imports, whereas lightcoco's is the whole command.
"""

from __future__ import annotations

import argparse
import gc
import hashlib
import json
import multiprocessing.connection
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable

import handover
import memory
import numpy as np
import psutil
from common import Target, finish, in_fresh_process, machine, print_table, run_convert, run_watched, warm

from lightcoco._convert.sources.file import Source
from lightcoco._places.locations import default_store

FULL_BYTES = 2 * 10**9
BODIES = SAMPLE = 20_000
MMDET, DATASETS = "mmdet's way", "Hugging Face datasets"
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")


def bodies() -> list[str]:
    """All of a line but its file name, shaped like GoldG's."""
    rng, made = random.Random(0), []
    vocabulary = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(5000)]
    for _ in range(BODIES):
        width, height, caption, regions = rng.randint(320, 1280), rng.randint(320, 1280), "", []
        for _ in range(rng.randint(1, 14)):
            phrase, x, y = " ".join(rng.sample(vocabulary, rng.randint(1, 4))), rng.random() / 2, rng.random() / 2
            corners = x * width, y * height, (x + rng.random() / 2) * width, (y + rng.random() / 2) * height
            span = [len(caption), len(caption) + len(phrase)]
            regions.append({"bbox": [round(each, 2) for each in corners], "phrase": phrase, "tokens_positive": [span]})
            caption += f"{phrase} {rng.choice(vocabulary)} "
        made.append(
            json.dumps({"height": height, "width": width, "grounding": {"caption": caption, "regions": regions}})
        )
    return made


def line(number: int, texts: list[str]) -> str:
    return f'{{"filename": "{number:012}.jpg", {texts[number % BODIES][1:]}\n'


def generate(path: Path, size: int, texts: list[str]) -> int:
    count = 0
    with open(path, "w") as file:
        while size > 0:
            size -= file.write(line(count, texts))
            count += 1
    return count


def sampled(count: int) -> list[int]:
    return random.Random(1).choices(range(count), k=SAMPLE)


def digest(records: Any) -> str:
    return hashlib.sha256("".join(map(json.dumps, records)).encode()).hexdigest()


def opener(name: str) -> Callable[[str], Any]:
    """Import what the contender needs, and return the function that opens a file."""
    if name == DATASETS:
        from datasets import Dataset

        return lambda path: Dataset.from_json(path, cache_dir=f"{path}.datasets")
    from lightcoco import LightCocoDataset

    def parse(path: str) -> list[Any]:
        with open(path) as file:
            return [json.loads(text) for text in file]

    return parse if name == MMDET else LightCocoDataset


def read_alone(name: str, path: str) -> dict[str, Any]:
    """The time of a record: the best of three passes over one random sample."""
    dataset = opener(name)(path)
    indices, passes = sampled(len(dataset)), []
    for _ in range(3):
        started = time.perf_counter()
        for index in indices:
            dataset[index]
        passes.append((time.perf_counter() - started) / SAMPLE * 1e6)
    return {"record_us": min(passes), "digest": digest(dataset[index] for index in indices)}


def run_rank(rank: int, settings: dict[str, Any], barrier: Any) -> None:
    make = opener(settings["contender"])
    barrier.wait()
    started = time.perf_counter()
    dataset = make(settings["file"]) if settings["file"] else []
    first = time.perf_counter()
    order = np.random.default_rng(0).permutation(len(dataset))[rank :: settings["ranks"]]
    order = order[:SAMPLE] if settings["contender"] == DATASETS else order
    regions = sum(len(dataset[int(index)]["grounding"]["regions"]) for index in order)
    epoch = time.perf_counter() - first
    handover.hand_in(rank, first_batch=first - started, epoch=epoch, records=len(order), annotations=regions)


def run_ranks(settings: dict[str, Any]) -> None:
    """Forked after the imports, which would otherwise take longer than all the rest."""
    opener(settings["contender"])
    gc.freeze()
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(settings["ranks"])
    ranks = [context.Process(target=run_rank, args=(rank, settings, barrier)) for rank in range(settings["ranks"])]
    for rank in ranks:
        rank.start()
    multiprocessing.connection.wait([rank.sentinel for rank in ranks])  # the first to end has failed, or all are done
    for rank in ranks:
        rank.kill()


def on_ranks(name: str, file: Path | None, ranks: int) -> dict[str, Any]:
    settings = {"script": "lines.py", "contender": name, "file": file and str(file), "ranks": ranks}
    result = memory.run(settings, psutil.virtual_memory().available * 3 // 4)
    if "killed_after" in result:
        raise SystemExit(f"{name} was stopped before it filled the machine. Lower --prefix or --scale.")
    return result


def measure(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    texts, file, prefix = bodies(), folder / "odvg.jsonl", folder / "prefix.jsonl"
    count = generate(file, int(FULL_BYTES * options.scale), texts)
    generate(prefix, min(options.prefix, file.stat().st_size), texts)
    store, ratio = default_store(Source(file)), file.stat().st_size / prefix.stat().st_size

    warm(file)
    converted = {
        "lightcoco": {**run_convert(file, store, interval=0.05), "seconds": run_convert(file, store)["seconds"]}
    }
    os.sync()
    converted[DATASETS] = run_watched([sys.executable, __file__, "--convert", file], interval=0.25)
    converted[DATASETS]["seconds"] = float((folder / "seconds").read_text())
    warm(folder)
    results = {
        name: {"convert": converted[name], **in_fresh_process("lines.py", "--read", name, file)} for name in converted
    }
    expected = digest(json.loads(line(number, texts)) for number in sampled(count))
    if wrong := [name for name, result in results.items() if result["digest"] != expected]:
        raise SystemExit(f"the records of {wrong} differ from the file's")

    empty = {name: on_ranks(name, None, options.ranks) for name in results}
    for name, result in results.items():
        result.update(memory.above(on_ranks(name, file, options.ranks), empty[name]))
    part = memory.above(on_ranks(MMDET, prefix, options.ranks), empty["lightcoco"])
    results[MMDET] = {"peak": part["peak"] * ratio, "first_batch": part["first_batch"] * ratio, "prefix": part}
    return {"bytes": file.stat().st_size, "lines": count, "ranks": options.ranks, "ratio": ratio, "results": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="of the 2 GB file")
    parser.add_argument("--prefix", type=memory.byte_size, default="100MB", help="what mmdet's way loads")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--folder", type=Path, help="where to work; it needs five times the file's size")
    parser.add_argument("--json", type=Path, help="save every figure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        report = {"machine": machine("datasets"), **measure(Path(folder), options)}
    ours, theirs, mmdet = (report["results"][name] for name in ("lightcoco", DATASETS, MMDET))
    print(f"{report['bytes'] / 1e6:,.0f} MB, {report['lines']:,} lines, {options.ranks} ranks")
    print_table(
        ["", "Converting (s)", "Converting (MiB)", "Peak PSS (MiB)", "Opening (s)", "A record (µs)"],
        [
            (f"{MMDET}, from 1/{report['ratio']:.3g} of the file", "", "", mmdet["peak"], mmdet["first_batch"], ""),
            *(
                (name, *each["convert"].values(), each["peak"], each["first_batch"], each["record_us"])
                for name, each in ((DATASETS, theirs), ("lightcoco", ours))
            ),
        ],
    )
    targets = [
        Target("Converting, MiB", ours["convert"]["peak_mib"], 200),
        Target("Converting, time over datasets'", ours["convert"]["seconds"] / theirs["convert"]["seconds"], 1),
        Target("mmdet's peak over lightcoco's", mmdet["peak"] / max(ours["peak"], 1), 30, at_least=True),
        Target("A record, time over datasets'", ours["record_us"] / theirs["record_us"], 1),
    ]
    finish(report, targets, options.json)


def convert_with_datasets(path: str) -> None:
    make = opener(DATASETS)
    started = time.perf_counter()
    make(path)
    Path(path).with_name("seconds").write_text(str(time.perf_counter() - started))


if __name__ == "__main__":
    role = sys.argv[1] if sys.argv[1:] else ""
    if role == "--read":
        print(json.dumps(read_alone(*sys.argv[2:])))
    elif role == "--convert":
        convert_with_datasets(sys.argv[2])
    elif role.startswith("{"):
        run_ranks(json.loads(role))
    else:
        main()
