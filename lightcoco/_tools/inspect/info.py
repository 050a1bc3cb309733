"""A dataset's description."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from lightcoco._base.access import Access
from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import PathLike
from lightcoco._places.uploads import uploads
from lightcoco._serve.records.formats import CocoFormat
from lightcoco._store.block import Block, Record
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.choice import candidates, rows_of
from lightcoco._tools.figures import checked_plot, figure, one_line
from lightcoco._tools.reading import each_parsed, is_panoptic, open_input
from lightcoco._tools.values import category_of, has_numbers, objects_of

_SIDES = np.array([0, *(2**power for power in range(15))])  # where the bins of a box's side start
_COCO_SIDES = {"small": (0, 32), "medium": (32, 96), "large": (96, np.inf)}
_PLOTTED_CATEGORIES = 30


@uploads("plot")
def info(path: PathLike, *, plot: PathLike | None = None, image_id: Any = None) -> dict[str, Any]:
    """Counts, fields, classes, box sizes and the source, as `lightcoco info --json` prints them.

    Args:
        path: A store or an annotation file.
        plot: A `.png`, `.svg` or `.pdf` file to draw the histograms in.
        image_id: Return this image's record, in the `coco` format, in place of the description.
    """
    if image_id is not None:
        if plot is not None:
            raise LightCocoError("give an image id or a plot, not both.")
        return _record(open_input(path), image_id)
    plots = [] if plot is None else [checked_plot(plot)]
    store = open_input(path, *plots)
    source = store.manifest.source
    report = {
        "store": str(store.path),
        "format_version": store.contents.version,
        "size": store.size,
        "compression": store.contents.compression,
        "records": "items" if store.is_items else store.key_of("images"),
        "source": {"path": source.path, "size": source.size},
        **{table: {"count": store.table(table).count, "fields": store.table(table).fields} for table in TABLES},
        **_statistics(store),
    }
    for target in plots:
        _plot(report, target, store.access)
    return report


def _record(store: Store, image_id: Any) -> Record:
    block, row = store.locate(int(rows_of(store, [image_id])[0]))
    if not block.has_image(row):  # results, or orphans
        return {"id": block.image_id(row), "annotations": block.annotations_of(row)}
    return CocoFormat().builder(store)(block, row)


def _statistics(store: Store) -> dict[str, Any]:
    size = len(store.categories) + 1  # the last stands for the categories that are not listed
    annotations, images = np.zeros((2, size), np.int64)
    per_image: Counter[int] = Counter()
    sizes, bins = dict.fromkeys(_COCO_SIDES, 0), np.zeros(len(_SIDES), np.int64)
    for block in store.scan():
        owners, classes, boxes = _objects(store, block)
        classes = classes.astype(np.int64) % size
        annotations += np.bincount(classes, minlength=size)
        images += np.bincount(np.unique(owners * size + classes) % size, minlength=size)
        per_image.update(np.bincount(owners, minlength=block.records.count)[candidates(store)(block)].tolist())
        boxes = boxes[np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1)].astype(np.float64)
        with np.errstate(over="ignore"):
            sides = np.sqrt(boxes[:, 2] * boxes[:, 3]).clip(max=_SIDES[-1])
        bins += np.bincount(np.searchsorted(_SIDES, sides, side="right") - 1, minlength=len(_SIDES))
        for name, (low, high) in _COCO_SIDES.items():
            sizes[name] += int(((sides >= low) & (sides < high)).sum())
    categories = {
        key: {"id": key, "name": category.get("name"), "annotations": 0, "images": 0}
        for key, category in store.categories_by_id.items()
    }
    for index, category in usable_categories(store.categories).items():
        categories[category["id"]]["annotations"] += int(annotations[index])
        categories[category["id"]]["images"] += int(images[index])
    (used,) = np.nonzero(bins)
    histogram = np.column_stack([_SIDES, bins])[used[0] : used[-1] + 1].tolist() if len(used) else []
    return {
        "categories": list(categories.values()),
        "annotations_per_image": _spread({} if store.is_items else per_image),
        "box_sizes": {**sizes, "histogram": histogram},
    }


def _objects(store: Store, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The record, the `category_index` and the box of each annotation, or of each segment in a panoptic file."""
    if not is_panoptic(store):
        return block.owners(), block.annotations["category_index"], block.annotations["bbox"]
    indices = {category["id"]: index for index, category in usable_categories(store.categories).items()}
    rows = []
    for owner, annotation in zip(block.owners().tolist(), each_parsed(block, "annotations")):
        for segment in objects_of(annotation):
            box = segment["bbox"] if has_numbers(segment.get("bbox"), 4) else [np.nan] * 4
            rows.append([owner, indices.get(category_of(segment), -1), *box])
    table = np.array(rows, np.float64).reshape(-1, 6)
    return table[:, 0].astype(np.int64), table[:, 1], table[:, 2:]


def _spread(frequencies: dict[int, int]) -> dict[str, Any]:
    if not frequencies:
        return {"min": None, "median": None, "mean": None, "max": None, "histogram": []}
    histogram = np.array(sorted(frequencies.items()))
    values, total = histogram[:, 0], sum(frequencies.values())
    middle = values[np.searchsorted(histogram[:, 1].cumsum(), [(total - 1) // 2, total // 2], side="right")]
    return {
        "min": min(frequencies),
        "median": float(middle.mean()),
        "mean": int(values @ histogram[:, 1]) / total,
        "max": max(frequencies),
        "histogram": histogram.tolist(),
    }


def _plot(report: dict[str, Any], path: Path, access: Access) -> None:
    categories = sorted(report["categories"], key=lambda category: -category["annotations"])[:_PLOTTED_CATEGORIES]
    with figure(path, (12, 6.5), access) as drawing:
        axes = drawing.subplot_mosaic([["classes", "counts"], ["classes", "sizes"]])
        # matplotlib reads what is between two dollar signs as a formula.
        names = [one_line(category["name"], 28).replace("$", r"\$") for category in categories]
        axes["classes"].barh(range(len(names)), [category["annotations"] for category in categories])
        axes["classes"].set_yticks(range(len(names)), names)
        part = f" ({len(names)} largest of {len(report['categories']):,})" * (len(names) < len(report["categories"]))
        axes["classes"].set(title=f"Classes{part}", xlabel="annotations", ylim=(max(len(names), 8) - 0.4, -0.6))

        values, images = np.array(report["annotations_per_image"]["histogram"], np.int64).reshape(-1, 2).T
        greatest = int(values.max(initial=0))
        width = greatest // 60 + 1  # whole, or some bins would take in more counts than others
        axes["counts"].hist(values, np.arange(0, greatest + width + 1, width) - 0.5, weights=images)
        axes["counts"].set(title="Annotations per image", xlabel="annotations", ylabel="images")

        sides, boxes = np.array(report["box_sizes"]["histogram"], np.int64).reshape(-1, 2).T
        axes["sizes"].bar(range(len(sides)), boxes, width=0.96, align="edge")
        axes["sizes"].set_xticks(range(len(sides)), list(map(str, sides)))
        axes["sizes"].set(title="Box sizes", xlabel="square root of the area, in pixels", ylabel="boxes")
