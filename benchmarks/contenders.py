"""contenders.py NAME FILE SCRATCH: one contender of peers.py, in a process of its own.

Each is a generator. It does its imports, yields, loads the file, and yields a sequence of records in the order of ids.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import random
import re
import shutil
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any, Callable, Iterator

_CHECKED, _TIMED = 300, 5000


def _api(module: str) -> Callable[[str, str], Iterator[Any]]:
    def contender(path: str, scratch: str) -> Iterator[Any]:
        from baselines import Queried

        open_file = import_module(module).COCO
        yield
        yield Queried(open_file(path))

    return contender


def _joined(path: str) -> list[dict[str, Any]]:
    import orjson

    with open(path, "rb") as file:
        content = orjson.loads(file.read())
    images = {image["id"]: {**image, "annotations": []} for image in content["images"]}
    for annotation in content["annotations"]:
        images[annotation["image_id"]]["annotations"].append(annotation)
    return [images[id] for id in sorted(images)]


def whole_file(path: str, scratch: str) -> Iterator[Any]:
    import_module("orjson")
    yield
    yield _joined(path)


def pickled_list(path: str, scratch: str) -> Iterator[Any]:
    import baselines

    load = baselines.record_loader("detectron2")
    yield
    yield baselines.packed(load(path))


def serialised_list(path: str, scratch: str) -> Iterator[Any]:
    from baselines import COCO, Queried
    from mmengine.dataset import BaseDataset

    class Records(BaseDataset):
        def load_data_list(self) -> list[Any]:
            return list(Queried(COCO(path)))

    yield
    yield Records()


def hugging_face(path: str, scratch: str) -> Iterator[Any]:
    """Given joined records, with masks as text: Arrow has no type for polygons beside RLE."""
    import datasets

    datasets.disable_progress_bars()
    records = _joined(path)
    for annotation in (each for record in records for each in record["annotations"] if "segmentation" in each):
        annotation["segmentation"] = json.dumps(annotation["segmentation"])
    yield
    datasets.Dataset.from_list(records).save_to_disk(os.path.join(scratch, "saved"))
    yield datasets.load_from_disk(os.path.join(scratch, "saved"))


def datumaro_stream(path: str, scratch: str) -> Iterator[Any]:
    """A stream has no random access: loading is one pass, which keeps only the boxes."""
    from datumaro import AnnotationType
    from datumaro.components.dataset import StreamDataset

    for folder in ("annotations", "images/train"):
        os.makedirs(os.path.join(scratch, folder))
    os.symlink(path, os.path.join(scratch, "annotations/instances_train.json"))
    yield
    ids = {
        item.attributes["id"]: len({each.id for each in item.annotations if each.type != AnnotationType.label})
        for item in StreamDataset.import_from(scratch, "coco_instances")
    }
    yield [ids[id] for id in sorted(ids)]


def stored(path: str, scratch: str) -> Iterator[Any]:
    from lightcoco import LightCocoDataset

    yield
    dataset = LightCocoDataset(os.path.join(os.path.dirname(scratch), "plain.lightcoco"), format="coco")
    dataset[0]
    yield dataset


def unasked(path: str, scratch: str) -> Iterator[Any]:
    """What a first start under `lightcoco run` does. The link keeps it from a store beside the file."""
    from lightcoco._places.opening import open_unasked

    os.environ["LIGHTCOCO_CACHE"] = scratch
    os.symlink(path, link := os.path.join(scratch, "link.json"))
    yield
    open_unasked(link)
    yield None


def copy(path: str, scratch: str) -> Iterator[Any]:
    yield
    with open(shutil.copyfile(path, os.path.join(scratch, "copy")), "rb") as file:
        os.fsync(file.fileno())
    yield None


def scan(path: str, scratch: str) -> Iterator[Any]:
    import msgspec

    yield
    with open(path, "rb") as file:
        msgspec.json.decode(file.read(), type=msgspec.Raw)
    yield None


# Name: (the module that it needs, the contender).
CONTENDERS = {
    "copy the file and sync": ("shutil", copy),
    "one validating scan": ("msgspec", scan),
    "lightcoco, open": ("lightcoco", stored),
    "lightcoco, unasked": ("lightcoco", unasked),
    "hotcoco": ("hotcoco", _api("hotcoco")),
    "orjson, whole file": ("orjson", whole_file),
    "faster-coco-eval": ("faster_coco_eval", _api("faster_coco_eval")),
    "pycocotools": ("pycocotools", _api("pycocotools.coco")),
    "detectron2 pickled list": ("detectron2", pickled_list),
    "mmengine serialised list": ("mmengine", serialised_list),
    "Hugging Face datasets": ("datasets", hugging_face),
    "Datumaro stream": ("datumaro", datumaro_stream),
}


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _peak_kib() -> int:
    """Unlike ru_maxrss, this is not inherited from the parent."""
    with open("/proc/self/status") as status:
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read())[0])


def measure(name: str, path: str, scratch: str) -> dict[str, Any]:
    steps = CONTENDERS[name][1](path, scratch)
    next(steps)
    imported, started = _peak_kib(), time.perf_counter()
    records = next(steps)
    result: dict[str, Any] = {"seconds": time.perf_counter() - started}
    result["peak_mib"] = (_peak_kib() - imported) / 1024
    if records is None:
        return result
    indices = random.Random(0).choices(range(len(records)), k=_TIMED)
    checked = [records[index] for index in indices[:_CHECKED]]
    if isinstance(checked[0], int):
        return {**result, "counts": _digest(checked)}
    result["counts"] = _digest([len(record["annotations"]) for record in checked])
    result["boxes"] = _digest(
        [[list(map(float, each["bbox"])) for each in record["annotations"]] for record in checked]
    )
    started = time.perf_counter()
    for index in indices:
        records[index]
    return {**result, "record_us": (time.perf_counter() - started) / _TIMED * 1e6}


if __name__ == "__main__":
    with redirect_stdout(io.StringIO()):
        figures = measure(*sys.argv[1:])
    print(json.dumps(figures), flush=True)
    os._exit(0)  # freeing millions of objects would take seconds
