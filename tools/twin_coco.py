"""lightcoco's COCO object and pycocotools', which get the same random reads, edits, copies, threads and signals."""

from __future__ import annotations

import contextlib
import copy
import io
import json
import pickle
import random
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Callable, Iterator
from unittest import mock

import numpy as np
from pycocotools.coco import COCO as Reference

import lightcoco
from lightcoco._containers import keeper, references
from lightcoco._serve.coco import fields
from tools.twin_records import as_a_worker_gets_it, exactly

IMAGES, ANNOTATIONS, CATEGORIES = 12, 50, 3
TABLES = ("dataset", "anns", "imgs", "cats", "imgToAnns", "catToImgs")


def content(draw: random.Random) -> dict[str, Any]:
    """In no order, with repeated ids, empty images and orphans. In some files, ids are not all small integers."""
    spellings = draw.choice([[int], [int], [int, int, float, str, lambda number: number << 50]])

    def some_id(limit: int) -> Any:
        return draw.choice(spellings)(draw.randrange(limit))

    images = [{"id": some_id(IMAGES), "width": 9, "marks": [0, 0, 0]} for _ in range(IMAGES)]
    annotations = [
        {
            "segmentation": [[draw.randrange(900) / 10 for _ in range(6)]],
            "area": draw.choice([0, 4, 9.5, 100]),
            "iscrowd": draw.randrange(2),
            "image_id": some_id(IMAGES),
            "bbox": [1, 2.5, 3, 4],
            "category_id": some_id(CATEGORIES),
            "id": draw.choice([number, number, some_id(ANNOTATIONS)]),
            "marks": [0, 0, 0],
        }
        for number in range(ANNOTATIONS)
    ]
    return {"images": images, "annotations": annotations, "categories": [{"id": id} for id in range(CATEGORIES)]}


def keep_some(coco: Any, table: str, test: Callable[[int], bool], as_real_list: bool) -> None:
    records = coco.dataset[table]
    if as_real_list:
        coco.dataset[table] = [each for place, each in enumerate(records) if test(place)]
    else:
        del records[next((place for place in range(len(records)) if not test(place)), 0)]


def annotation(coco: Any, place: int) -> dict[str, Any]:
    return coco.dataset["annotations"][place]


# Each takes an object, a list of what the program holds, an annotation's number, an image's, and a category's.
READS: list[Callable[..., Any]] = [
    lambda c, kept, a, i, k: c.loadAnns(c.getAnnIds(imgIds=i)),
    lambda c, kept, a, i, k: c.loadAnns(c.getAnnIds(imgIds=[i, k], catIds=[k], iscrowd=False)),
    lambda c, kept, a, i, k: c.getAnnIds(catIds=k),
    lambda c, kept, a, i, k: c.getAnnIds(catIds=np.array([k, 1]), areaRng=[0, a], iscrowd=k % 2),
    lambda c, kept, a, i, k: c.getAnnIds(),
    lambda c, kept, a, i, k: (c.getImgIds(), c.getImgIds(catIds=[k]), c.loadImgs([np.int64(i)])),
    lambda c, kept, a, i, k: [c.anns[a], annotation(c, a), c.imgToAnns.get(i), *kept],
    lambda c, kept, a, i, k: (a in c.anns, str(a) in c.anns, float(i) in c.imgToAnns, len(c.anns), len(c.imgToAnns)),
    lambda c, kept, a, i, k: [c.dataset["images"][i], *c.imgs.values()],
    lambda c, kept, a, i, k: list(c.dataset["annotations"]),
]
EDITS: list[Callable[..., Any]] = [
    lambda c, kept, a, i, k: c.anns[a].pop("segmentation"),
    lambda c, kept, a, i, k: c.anns[a]["segmentation"][0].append(a / 3),
    lambda c, kept, a, i, k: c.anns[a]["bbox"].reverse(),
    lambda c, kept, a, i, k: c.anns[a].update(clean=[np.float64(a), np.arange(k)]),
    lambda c, kept, a, i, k: c.anns[a].update(bbox=annotation(c, i)["bbox"]),
    lambda c, kept, a, i, k: c.anns[a].update(image=c.imgs[i]),
    lambda c, kept, a, i, k: annotation(c, a).update({["category_id", "area", "iscrowd"][k]: i % 3}),
    lambda c, kept, a, i, k: annotation(c, a).update({["id", "image_id", "category_id"][k]: [i, float(i)][a % 2]}),
    lambda c, kept, a, i, k: c.imgs[i].update(width=a),
    lambda c, kept, a, i, k: c.imgToAnns[i].append(c.anns[a]),
    lambda c, kept, a, i, k: c.imgToAnns[i].pop(),
    lambda c, kept, a, i, k: c.imgToAnns[i].reverse(),
    lambda c, kept, a, i, k: c.imgToAnns[i][0].update(seen=a),
    lambda c, kept, a, i, k: c.catToImgs[k].append(i),
    lambda c, kept, a, i, k: c.anns.pop(a),
    lambda c, kept, a, i, k: c.imgs.setdefault(a, {}) if k else c.imgs.pop(i),
    lambda c, kept, a, i, k: c.anns.update({a: annotation(c, i)}),
    lambda c, kept, a, i, k: random.Random(a).shuffle(c.dataset["annotations"]),
    lambda c, kept, a, i, k: kept.append([c.anns[a], c.anns[a]["bbox"], c.imgToAnns[i]][k]),
    lambda c, kept, a, i, k: kept.pop(k).clear() if a < 3 else kept.pop(k) and None,
    lambda c, kept, a, i, k: kept[k].update(late=a),
    lambda c, kept, a, i, k: c.createIndex(),
    lambda c, kept, a, i, k: keep_some(c, ["annotations", "images"][k % 2], lambda place: place != i, a < 5),
    lambda c, kept, a, i, k: c.dataset["annotations"].append(dict(annotation(c, a))) if i < 2 else None,
]


def outcome(operation: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return exactly(operation(*arguments))
    except (LookupError, TypeError, AttributeError) as error:
        return type(error)


def everything(coco: Any, kept: list[Any]) -> Any:
    return exactly([*(getattr(coco, table) for table in TABLES), kept])


class Interrupt(BaseException):
    pass


@contextlib.contextmanager
def signals(handler: Callable[[], Any], interval: float) -> Iterator[None]:
    def handle(*_: Any) -> None:
        try:
            handler()
        finally:
            if is_on:
                signal.setitimer(signal.ITIMER_REAL, interval)

    is_on, before = True, signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, interval)
    try:
        yield
    finally:
        is_on = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def mark_all(coco: Any, place: int) -> None:
    """Threads and handlers each count in a place of their own, so their order does not matter."""
    for record in coco.dataset["annotations"]:
        if "marks" in record:
            record["marks"][place] += 1


def mark_in_threads(coco: Any) -> None:
    threads = [threading.Thread(target=mark_all, args=(coco, place)) for place in range(3)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        copy.deepcopy(coco)
    finally:
        for thread in threads:
            thread.join()
        sys.setswitchinterval(interval)


def mark_beside_a_handler(coco: Any) -> int:
    """The handler saves the records, as one for a pre-emption would, and edits them. Returns how often it ran."""
    runs = []

    def save_and_mark() -> None:
        if len(runs) < 3:
            runs.append(pickle.dumps(coco.dataset))
            mark_all(coco, 1)

    with signals(save_and_mark, 3e-5):
        mark_all(coco, 0)
        while not runs:
            list(map(len, coco.dataset["annotations"]))
    return len(runs)


def read_with_interrupts(coco: Any) -> None:
    inside = []

    def interrupt() -> None:
        if inside:
            inside.clear()
            raise Interrupt

    with signals(interrupt, 2e-5):
        place = caught = 0
        while (place := place + 1) < ANNOTATIONS or caught < 3:
            try:
                inside.append(True)
                coco.imgToAnns.get(place % IMAGES), coco.anns.get(place % ANNOTATIONS)
                inside.clear()
            except Interrupt:
                caught += 1
    # Python can raise an interrupt between taking a lock and entering its `with` block, in any program.
    with contextlib.suppress(RuntimeError):
        while True:
            references.LOCK.release()


def play(seed: int) -> None:
    draw = random.Random(seed)
    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "a.json")
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(mock.patch("logging.Logger.warning"))  # of the repeated ids
        stack.enter_context(mock.patch.object(keeper, "_YOUNG_BYTES", draw.choice([0, 4000, 30_000])))
        stack.enter_context(mock.patch.object(fields, "_FEW", 8))
        path.write_text(json.dumps(content(draw)))
        store = lightcoco.convert(path, compression=draw.choice([None, None, "zstd"]))
        for _ in range(4):
            play_with((lightcoco.COCO(store), []), (Reference(str(path)), []), draw)


def play_with(ours: Any, real: Any, draw: random.Random) -> None:
    edits = draw.sample(EDITS, draw.choice([3, 8, len(EDITS)]))
    for _ in range(120):
        operation = draw.choice(draw.choice([READS, edits]))
        numbers = draw.randrange(ANNOTATIONS), draw.randrange(IMAGES), draw.randrange(CATEGORIES)
        assert outcome(operation, *ours, *numbers) == outcome(operation, *real, *numbers), operation.__code__
        how = draw.randrange(100)
        if how == 0:
            assert everything(*ours) == everything(*real)
        elif how == 1:
            assert everything(*pickle.loads(pickle.dumps(ours))) == everything(*real)
        elif how < 4:
            originals = ours, real
            ours, real = map(draw.choice([copy.deepcopy, as_a_worker_gets_it]), originals)
            mark_all(originals[0][0], 0)  # which the copy must not show
        elif how == 4:
            mark_in_threads(ours[0])
            for place in range(3):
                mark_all(real[0], place)
        elif how == 5:
            for place in [0, *[1] * mark_beside_a_handler(ours[0])]:
                mark_all(real[0], place)
        elif how == 6:
            read_with_interrupts(ours[0])
    assert everything(*ours) == everything(*real)
