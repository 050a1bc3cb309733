"""The contenders of peers.py, and what the harness asks of lightcoco. Each imports before its clock starts."""

from __future__ import annotations

import json
import os
import random
import shutil
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any, Callable

import probe

_CHECKED, _TIMED = 300, 5000
_CHUNK_BYTES, _OVERHANG, _CHUNKS = 4 << 20, 1 << 20, 8


def _scratch(name: str) -> str:
    os.makedirs(os.environ["LIGHTCOCO_CACHE"], exist_ok=True)
    return os.path.join(os.environ["LIGHTCOCO_CACHE"], name)


def _loading(load: Callable[[], Any]) -> dict[str, Any]:
    """`load` gives a sequence of records, in the order of their ids. All contenders must agree on a sample of them."""
    stopwatch = probe.Stopwatch()
    records = load()
    records[0]
    figures, indices = stopwatch.read(), random.Random(0).choices(range(len(records)), k=_TIMED)
    sample = [records[index] for index in indices[:_CHECKED]]
    if "annotations" in sample[0]:
        sample = [[list(map(float, each["bbox"])) for each in record["annotations"]] for record in sample]
    started = time.perf_counter()
    for index in indices:
        records[index]
    return {**figures, "record": (time.perf_counter() - started) / _TIMED * 1e6, "sample": probe.digest(sample)}


def coco_class(module: str, path: str) -> dict[str, Any]:
    from baselines import Queried

    open_file = import_module(module).COCO
    return _loading(lambda: Queried(open_file(path)))


def _joined(content: dict[str, Any]) -> list[dict[str, Any]]:
    images = {image["id"]: {**image, "annotations": []} for image in content["images"]}
    for annotation in content["annotations"]:
        images[annotation["image_id"]]["annotations"].append(annotation)
    return [images[id] for id in sorted(images)]


def whole_file(path: str) -> dict[str, Any]:
    import orjson

    return _loading(lambda: _joined(orjson.loads(Path(path).read_bytes())))


def pickled_list(path: str) -> dict[str, Any]:
    import baselines

    load = baselines.record_loader("detectron2")
    return _loading(lambda: baselines.packed(load(path)))


def serialised_list(path: str) -> dict[str, Any]:
    from baselines import COCO, Queried
    from mmengine.dataset import BaseDataset

    class Records(BaseDataset):
        def load_data_list(self) -> list[Any]:
            return list(Queried(COCO(path)))

    return _loading(Records)


def hugging_face(path: str) -> dict[str, Any]:
    """Of a COCO file it is given joined records, with masks as text: Arrow has no type for polygons beside RLE."""
    import datasets
    import orjson

    datasets.disable_progress_bars()
    if path.endswith(".jsonl"):
        return _loading(lambda: datasets.Dataset.from_json(path, cache_dir=_scratch("datasets")))
    records = _joined(orjson.loads(Path(path).read_bytes()))
    for annotation in (each for record in records for each in record["annotations"] if "segmentation" in each):
        annotation["segmentation"] = json.dumps(annotation["segmentation"])

    def save_and_open() -> Any:
        datasets.Dataset.from_list(records).save_to_disk(_scratch("datasets"))
        return datasets.load_from_disk(_scratch("datasets"))

    return _loading(save_and_open)


def stored(store: str, kind: str) -> dict[str, Any]:
    from lightcoco import LightCocoDataset

    format = {"format": "coco"} if kind != "odvg" else {}
    return _loading(lambda: LightCocoDataset(store, **format))


def unasked(path: str) -> dict[str, Any]:
    """Under `lightcoco run`, this converts the file."""
    from pycocotools.coco import COCO

    from lightcoco import convert  # noqa: F401  (so that the converter is imported already)

    stopwatch = probe.Stopwatch()
    COCO(path)
    return stopwatch.read()


def copy(path: str) -> dict[str, Any]:
    stopwatch = probe.Stopwatch()
    with open(shutil.copyfile(path, _scratch("copy")), "rb") as file:
        os.fsync(file.fileno())
    return {"seconds": stopwatch.read()["seconds"]}


def validating_scan(path: str) -> dict[str, Any]:
    import msgspec

    stopwatch = probe.Stopwatch()
    msgspec.json.decode(Path(path).read_bytes(), type=msgspec.Raw)
    return stopwatch.read()


def conversion_rate(path: str) -> dict[str, float]:
    from lightcoco import convert

    stopwatch = probe.Stopwatch()
    convert(path)
    return {"rate": os.path.getsize(path) / 1e6 / stopwatch.read()["seconds"]}


def scan_rate(path: str, instructions: str) -> dict[str, float]:
    """MB of annotations in a CPU second. The kernel has no public name, so this follows the converter's own calls."""
    from lightcoco._convert.limits import reuse_freed_memory
    from lightcoco._convert.scan.walk import key_table
    from lightcoco._kernel import backend
    from lightcoco._kernel.layout import Role

    with open(path, "rb") as file:
        head = file.read(64 << 20)
        file.seek(head.index(b"[", head.index(b'"annotations"')) + 1)
        text = file.read(_CHUNKS * (_CHUNK_BYTES + _OVERHANG))
    if len(text) <= _CHUNK_BYTES + _OVERHANG:
        raise SystemExit("The scan needs over 5 MiB of annotations. Raise --scale.")
    reuse_freed_memory()
    keys, rates, with_vectors = key_table([text[:_OVERHANG]]), [], instructions == "vectors"
    for _ in range(5):
        start = 0
        while start + _CHUNK_BYTES + _OVERHANG < len(text):
            began = time.thread_time()
            end = backend.scan(text, start, start + _CHUNK_BYTES, True, False, Role.ANNOTATIONS, keys, with_vectors)[1]
            rates.append((end - start) / 1e6 / (time.thread_time() - began))
            start = end
    return {"rate": median(rates)}


def installation() -> str:
    import lightcoco

    has_kernel = find_spec("lightcoco._kernel._native")
    return f"lightcoco {lightcoco.__version__} in {lightcoco.__path__[0]}{'' if has_kernel else ', without its kernel'}"


def facts(path: str) -> dict[str, Any]:
    from lightcoco import COCO, convert

    if path.endswith(".jsonl"):
        with open(path, "rb") as file:
            return {"records": sum(1 for _ in file), "classes": []}
    coco = COCO(convert(path, "facts.lightcoco"))
    return {"records": len(coco.imgs), "classes": [each["name"] for each in coco.dataset["categories"]]}


def annotations(store: str) -> int:
    from lightcoco import LightCocoDataset

    return sum(len(record["annotations"]) for record in LightCocoDataset(store, format="coco"))


if __name__ == "__main__":
    probe.answer(globals())
