"""Records what a job's processes see, as lines of JSON in one file. It changes nothing."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

_recorded: set[str] = set()


def record(kind: str, value: Any) -> None:
    distributed = sys.modules["torch"].distributed
    rank = distributed.get_rank() if distributed.is_initialized() else int(os.environ.get("LOCAL_RANK", 0))
    with open(os.environ["TRAININGS_RECORDS"], "a") as file:
        file.write(json.dumps([kind, rank, value]) + "\n")


def record_once(kind: str, measure: Callable[[], Any]) -> None:
    if kind not in _recorded:
        _recorded.add(kind)
        record(kind, measure())


def record_heap_once(kind: str) -> None:
    record_once(kind, lambda: mebibytes("self/status", "RssAnon"))


def mebibytes(proc_file: str, field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc", proc_file).read_text())[1]) / 1024


def watch_opening(annotations: str) -> None:
    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and str(args[0]).endswith(annotations):
            record_heap_once("heap before")

    sys.addaudithook(audit)


def watch_training(torch: ModuleType) -> None:
    iterator = torch.utils.data.dataloader._BaseDataLoaderIter
    backward, next_batch = torch.Tensor.backward, iterator.__next__

    def recording_backward(loss: Any, *args: Any, **kwargs: Any) -> None:
        record("loss", loss.item())
        backward(loss, *args, **kwargs)

    def recording_next(self: Any) -> Any:
        record_heap_once("heap at first batch")
        batch = next_batch(self)
        record_once("time of first batch", time.time)
        return batch

    torch.Tensor.backward, iterator.__next__ = recording_backward, recording_next


def watch_evaluation(cocoeval: ModuleType) -> None:
    """A tiny model's AP is 0, so record what goes into it. Subclasses that match in C++ also call `_prepare`."""
    prepare = cocoeval.COCOeval._prepare

    def recording_prepare(self: Any) -> None:
        prepare(self)
        truth, detections = ([each for group in table.values() for each in group] for table in (self._gts, self._dts))
        record("detections", [len(detections), hashlib.sha256(repr((truth, detections)).encode()).hexdigest()])

    cocoeval.COCOeval._prepare = recording_prepare


def watch_rfdetr_evaluation(coco_map: ModuleType) -> None:
    metric = coco_map.OnePassCocoMeanAveragePrecision
    update = metric.update

    def recording_update(self: Any, preds: list[Any], target: list[Any]) -> None:
        values = [{key: value.tolist() for key, value in each.items()} for each in (*preds, *target)]
        count = sum(len(each["scores"]) for each in preds)
        record("detections", [count, hashlib.sha256(repr(values).encode()).hexdigest()])
        update(self, preds, target)

    metric.update = recording_update


HOOKS = {
    "torch": watch_training,
    "pycocotools.cocoeval": watch_evaluation,
    "rfdetr.training.coco_map": watch_rfdetr_evaluation,
}
