"""Boxes that are written as corners, or from their centre, in place of x, y, width and height."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any, Callable, Iterator

import numpy as np

from lightcoco._store.block import Block, Record
from lightcoco._store.reader import Store
from lightcoco._tools.validate.faults import Faults, Found
from lightcoco._tools.values import are_finite, has_numbers, mask_box

# By the kind of finding, how to make x, y, width and height of the four numbers.
READINGS: dict[str, Callable[..., list[Any]]] = {
    "box-convention": lambda x1, y1, x2, y2: [x1, y1, round(x2 - x1, 6), round(y2 - y1, 6)],
    "box-centred": lambda x, y, width, height: [round(x - width / 2, 6), round(y - height / 2, 6), width, height],
}
_AS_WRITTEN = "as written"
_SAMPLE = 2000
_SLACK = 1.5  # pixels between a box and its mask: tools round, and some count from 1


def check_conventions(store: Store, found: Found) -> None:
    """A box is misread if its own mask shows that, or if every annotation that can tell shows the same reading."""
    # Measuring every mask would make `validate` half as slow again, and a tool that miswrites one box miswrites many.
    step = store.annotations.count // _SAMPLE + 1
    if not any(_reading(annotation)[0] in READINGS for _, annotation in _with_boxes(store, step)):
        return
    proven: dict[str, Faults] = defaultdict(Faults)
    votes: Counter[str | None] = Counter()
    everything = Faults()
    for position, annotation in _with_boxes(store):
        reading, is_proven = _reading(annotation)
        votes[reading] += 1
        everything.note("annotations", position, annotation, "bbox")
        if reading and is_proven:
            remark = f"its mask spans {mask_box(annotation)}"
            proven[reading].note("annotations", position, annotation, "bbox", remark)
    reading, *others = filter(None, votes)
    # Read as corners, a box with a negative size would show that the file is mixed.
    if others or (reading == "box-convention" and store.marks(_cannot_be_corners).any()):
        found.update(proven)
    else:
        found[reading] = proven[reading] if proven[reading].count == everything.count else everything


def _reading(annotation: Record) -> tuple[str | None, bool]:
    """How the box must be read, if the annotation tells, and whether its mask proves that. An area is only a hint."""
    box, area = annotation["bbox"], annotation.get("area")
    if extent := mask_box(annotation):
        distances = {kind: _distance(read(*box), extent) for kind, read in READINGS.items()}
        nearest = min(distances, key=distances.__getitem__)
        if distances[nearest] > _SLACK:
            return _AS_WRITTEN, False
        # A box that is tiny, or at the origin, is much the same in two readings.
        return (nearest, True) if _distance(box, extent) > 2 * _SLACK else (None, False)
    if area is None or not are_finite([area]) or area <= 0 or max(box[:2]) <= 2 * _SLACK:
        return None, False
    _, _, width, height = READINGS["box-convention"](*box)
    fits_corners = math.isclose(area, float(width) * height, rel_tol=1e-4) and width > 0
    return "box-convention" if fits_corners else _AS_WRITTEN, False


def _distance(box: list[Any], other: list[Any]) -> float:
    """The farthest that an edge of one box is from that of the other."""
    x, y, width, height = (float(first) - second for first, second in zip(box, other))
    return max(abs(x), abs(y), abs(x + width), abs(y + height))


def _cannot_be_corners(block: Block) -> np.ndarray:
    boxes = block.annotations["bbox"]
    return (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])


def _with_boxes(store: Store, step: int = 1) -> Iterator[tuple[int, Record]]:
    for block in store.scan() if "bbox" in store.annotations.fields else ():
        for row in range(0, block.annotations.count, step):
            if has_numbers((annotation := block.annotation(row)).get("bbox"), 4):
                yield int(block.annotations["position"][row]), annotation
