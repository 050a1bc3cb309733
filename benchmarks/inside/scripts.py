"""The scripts of load.py that use pycocotools. They know nothing of lightcoco."""

from __future__ import annotations

import multiprocessing
import os
import random
import signal
import sys
import time
from functools import partial
from types import ModuleType
from typing import Any, Callable

import torch
from probe import answer, measured, memory
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils.data import DataLoader, Dataset

EPOCHS, IMAGES_AN_EPOCH = 20, 5000


def in_forks(work: Callable[[], Any], count: int) -> list[Any]:
    context = multiprocessing.get_context("fork")
    results, all_done = context.Queue(), context.Barrier(count)
    processes = [context.Process(target=lambda: (results.put(work()), all_done.wait())) for _ in range(count)]
    for process in processes:
        process.start()
    found = [results.get(timeout=900) for _ in processes]
    for process in processes:
        process.join()
    return found


def first_batch(dataset: Any) -> Any:
    torch.manual_seed(0)
    return next(iter(DataLoader(dataset, 16, shuffle=True, collate_fn=list)))


def torchvision(file: str) -> dict[str, Any]:
    from torchvision.datasets import CocoDetection

    class WithoutPictures(CocoDetection):
        def _load_image(self, id: int) -> str:
            return self.coco.loadImgs(id)[0]["file_name"]

    return measured(lambda: first_batch(WithoutPictures("images", file)))


def yolox(file: str, checkout: str) -> dict[str, Any]:
    for name in ("yolox", "yolox.data", "yolox.data.datasets"):  # their own files would import the models
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [os.path.join(checkout, *name.split("."))]
    from yolox.data.datasets.coco import COCODataset

    class WithoutPictures(COCODataset):
        def __getitem__(self, index: int) -> Any:
            return self.annotations[index]

    return measured(lambda: first_batch(WithoutPictures("data", file)))


def mmdet(file: str, ranks: str, *classes: str) -> dict[str, Any]:
    from mmdet.datasets import CocoDataset

    options = {"data_prefix": {"img": "images"}, "filter_cfg": {"filter_empty_gt": True, "min_size": 32}}

    def rank() -> Any:
        return first_batch(CocoDataset(ann_file=file, metainfo={"classes": classes}, **options))

    figures = in_forks(partial(measured, rank), int(ranks))
    (result,) = {each["result"] for each in figures}
    seconds, peak = max(each["seconds"] for each in figures), sum(each["peak"] for each in figures)
    return {"seconds": seconds, "peak": peak, "result": result}


def holding(file: str) -> dict[str, Any]:
    def hold() -> Any:
        coco = COCO(file)
        records = coco.loadAnns(coco.getAnnIds()), coco.loadImgs(coco.getImgIds())
        held.extend([coco, records])  # freeing them is not timed
        return [each[::5000] for each in records]

    held: list[Any] = []
    figures = measured(hold)
    del held[1]
    return {**figures, **_operations(held[0])}


def _operations(coco: Any) -> dict[str, float]:
    draw, images = random.Random(0), coco.getImgIds()

    def epoch() -> float:
        ids, started = draw.choices(images, k=IMAGES_AN_EPOCH), time.process_time()
        for id in ids:
            coco.loadAnns(coco.getAnnIds(imgIds=id))
        return (time.process_time() - started) / len(ids) * 1e6

    def epochs() -> tuple[float, float]:
        epoch()
        before = memory("RssAnon")
        return min(epoch() for _ in range(EPOCHS - 1)), memory("RssAnon") - before

    (query, growth), (_, in_worker) = epochs(), in_forks(epochs, 1)[0]
    records, started = coco.dataset["annotations"], time.process_time()
    for record in records:
        record.pop("segmentation")
    pop = (time.process_time() - started) / len(records) * 1e6
    return {"query": query, "growth": max(growth, in_worker), "pop": pop}


def editing(file: str) -> dict[str, Any]:
    records, before = COCO(file).dataset["annotations"], memory("RssAnon")
    for record in records:
        record["category_id"] = 1
    return {"bytes": (memory("RssAnon") - before) * 2**20 / len(records)}


class Boxes(Dataset):
    def __init__(self, file: str) -> None:
        self.coco = COCO(file)
        self.ids = sorted(self.coco.imgs)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> torch.Tensor:
        boxes = [each["bbox"] for each in self.coco.loadAnns(self.coco.getAnnIds(imgIds=self.ids[index]))]
        return torch.tensor([[0.0] * 4, *boxes]).mean(0) / 640


def cap_growth(mebibytes: float) -> None:
    """As a cgroup would, without needing one. `ulimit` would count address space that is reserved and never used."""
    job, limit = os.getpid(), memory("RssAnon") + mebibytes
    if os.fork() == 0:
        try:
            while memory("RssAnon", job) <= limit:  # raises once the job has ended
                time.sleep(0.005)
            os.kill(job, signal.SIGKILL)
        finally:
            os._exit(0)


def capped(file: str, mebibytes: str) -> dict[str, Any]:
    """Trains, and evaluates perfect boxes, and is killed if it takes more than so much memory."""
    model = torch.nn.Linear(4, 4)
    cap_growth(float(mebibytes))
    losses = []
    for _, boxes in zip(range(50), DataLoader(Boxes(file), 16, shuffle=True)):
        model.zero_grad()
        (loss := torch.nn.functional.mse_loss(model(boxes), boxes)).backward()
        for weights in model.parameters():
            weights.data -= 0.1 * weights.grad
        losses.append(loss.item())
    truth = COCO(file)
    images = truth.getImgIds()[:100]
    fields = ("image_id", "category_id", "bbox")
    found = [{**{key: each[key] for key in fields}, "score": 1} for each in truth.loadAnns(truth.getAnnIds(images))]
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.params.imgIds = images
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {"has_learned": losses[-1] < losses[0], "AP": evaluation.stats[0]}


if __name__ == "__main__":
    answer(globals())
