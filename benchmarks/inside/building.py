"""The scripts of load.py that build their own data. They import torch only where a user's script would need it."""

from __future__ import annotations

import json
import time
from statistics import mean, median
from typing import Any

import probe


def index(path: str) -> dict[str, Any]:
    """Load a file and index it by image. The figures are taken before `lightcoco run` moves anything."""
    is_lines, figures = path.endswith(".jsonl"), {}

    def load(*_: Any) -> None:
        with open(path, encoding="utf-8") as file:
            content = [json.loads(line) for line in file] if is_lines else json.load(file)
        records, key = (content["annotations"], "image_id") if type(content) is dict else (content, "image")
        by_image: dict[Any, list[Any]] = {}
        for record in records:
            by_image.setdefault(record[key], []).append(record)
        figures.update(stopwatch.read(), result=probe.digest(records[::1000]))

    run = load
    if is_lines:  # which `lightcoco run` notices only in a builder
        from torch.utils.data import Dataset

        run = type("Lines", (Dataset,), {"__init__": load})
    stopwatch = probe.Stopwatch()
    run()
    return figures


def build(path: str, dataset: str, how: str = "itself") -> dict[str, Any]:
    import builders

    make = getattr(builders, dataset)
    if how == "share":
        from lightcoco import share

        make = share(make)
    stopwatch = probe.Stopwatch()
    records = make(path).records
    return {**stopwatch.read(), "result": probe.digest(records[::1000]), "is_mapped": type(records) is not list}


def small() -> dict[str, float]:
    """Milliseconds for a small dataset. Under `run`, a class takes turns until it has proved small 8 times."""
    from torch.utils.data import Dataset

    class Small(Dataset):
        def __init__(self) -> None:
            self.records = [{"id": number} for number in range(10)]

    times = []
    for _ in range(1000):
        started = time.perf_counter()
        Small()
        times.append((time.perf_counter() - started) * 1e3)
    return {"first": times[0], "next seven": median(times[1:8]), "mean": mean(times)}


if __name__ == "__main__":
    probe.answer(globals())
