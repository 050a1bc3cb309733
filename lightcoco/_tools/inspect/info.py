"""A dataset's description."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np

from lightcoco._base.access import Access
from lightcoco._base.errors import LightCocoError
from lightcoco._base.extras import require
from lightcoco._base.outputs import checked_output
from lightcoco._base.paths import PathLike
from lightcoco._places.guard import refuse_overwrite
from lightcoco._places.opening import open_store
from lightcoco._places.uploads import uploads
from lightcoco._serve.records.formats import CocoFormat
from lightcoco._store.block import Block, Record
from lightcoco._store.manifest import TABLES, read_manifest
from lightcoco._store.reader import Store, usable_categories
from lightcoco._tools.inspect import figures
from lightcoco._tools.reshape.categories import category_of, is_panoptic, objects_of
from lightcoco._tools.reshape.choice import candidates, rows_of
from lightcoco._tools.reshape.rewrite import each_parsed
from lightcoco._tools.validate.encodings import are_finite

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
        return _record(open_store(path), image_id)
    if plot is not None:
        require("matplotlib", "plot")
        checked_output(plot, figures.SUFFIXES)
    store = open_store(path)
    source = read_manifest(store.path).source
    report = {
        "store": str(store.path),
        "format_version": store.contents.version,
        "size": store.size,
        "compression": store.contents.compression,
        "records": "items" if store.is_items else store.key_of("images"),
        "source": {"path": source.path, "size": source.size},
        **{table: {"count": store.table(table).count, "fields": store.table(table).fields} for table in TABLES},
        "categories": _categories(store),
        "annotations_per_image": _annotations_per_image(store),
        "box_sizes": _box_sizes(store),
    }
    if plot is not None:
        refuse_overwrite(Path(plot), path, store)
        _plot(report, Path(plot), store.access)
    return report


def _record(store: Store, image_id: Any) -> Record:
    block, row = store.locate(int(rows_of(store, [image_id])[0]))
    if not block.has_image(row):  # results, or orphans
        return {"id": block.image_id(row), "annotations": block.annotations_of(row)}
    return CocoFormat().builder(store)(block, row)


class _Objects(NamedTuple):
    """A block's annotations, or their segments in a panoptic file."""

    owners: np.ndarray
    category_indices: np.ndarray  # -1 for a category that is not listed
    boxes: np.ndarray


def _objects(store: Store) -> Iterator[tuple[Block, _Objects]]:
    indices = {store.categories[index]["id"]: index for index in usable_categories(store.categories)}
    for block in store.scan():
        if not is_panoptic(store):
            yield block, _Objects(block.owners(), block.annotations["category_index"], block.annotations["bbox"])
            continue
        rows = [
            (owner, indices.get(category_of(each), -1), *_box(each.get("bbox")))
            for owner, annotation in zip(block.owners().tolist(), each_parsed(block, "annotations"))
            for each in objects_of(annotation)
        ]
        table = np.array(rows, np.float64).reshape(-1, 6)
        yield block, _Objects(table[:, 0].astype(np.int64), table[:, 1], table[:, 2:])


def _box(value: Any) -> list[float]:
    return value if are_finite(value) and len(value) == 4 else [np.nan] * 4


def _categories(store: Store) -> list[dict[str, Any]]:
    size = len(store.categories) + 1
    counts = np.zeros((2, size), np.int64)
    for _, objects in _objects(store):
        indices = objects.category_indices.astype(np.int64) % size
        counts[0] += np.bincount(indices, minlength=size)
        counts[1] += np.bincount(np.unique(objects.owners * size + indices) % size, minlength=size)
    entries = {
        key: {"id": key, "name": category.get("name"), "annotations": 0, "images": 0}
        for key, category in store.categories_by_id.items()
    }
    for index in usable_categories(store.categories):
        entry = entries[store.categories[index]["id"]]
        entry["annotations"] += int(counts[0, index])
        entry["images"] += int(counts[1, index])
    return list(entries.values())


def _annotations_per_image(store: Store) -> dict[str, Any]:
    images: Counter[int] = Counter()
    for block, objects in _objects(store):
        counts = np.bincount(objects.owners, minlength=block.records.count)
        images.update(counts[candidates(store)(block)].tolist())
    if not images or store.is_items:
        return {"min": None, "median": None, "mean": None, "max": None, "histogram": []}
    values, frequencies = np.array(sorted(images.items())).T
    total = int(frequencies.sum())
    middle = values[np.searchsorted(frequencies.cumsum(), [(total - 1) // 2, total // 2], side="right")]
    return {
        "min": min(images),
        "median": float(middle.mean()),
        "mean": int(values @ frequencies) / total,
        "max": max(images),
        "histogram": [[value, images[value]] for value in sorted(images)],
    }


def _box_sizes(store: Store) -> dict[str, Any]:
    """A box's side is the square root of its area."""
    sizes, bins = dict.fromkeys(_COCO_SIDES, 0), np.zeros(len(_SIDES), np.int64)
    for _, objects in _objects(store):
        boxes = objects.boxes.astype(np.float64)
        boxes = boxes[np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1)]
        with np.errstate(over="ignore"):
            sides = np.sqrt(boxes[:, 2] * boxes[:, 3]).clip(max=_SIDES[-1])
        bins += np.bincount(np.searchsorted(_SIDES, sides, side="right") - 1, minlength=len(_SIDES))
        for name, (low, high) in _COCO_SIDES.items():
            sizes[name] += int(((sides >= low) & (sides < high)).sum())
    (used,) = np.nonzero(bins)
    shown = range(used[0], used[-1] + 1) if len(used) else ()
    return {**sizes, "histogram": [[int(_SIDES[index]), int(bins[index])] for index in shown]}


def _plot(report: dict[str, Any], path: Path, access: Access) -> None:
    categories = sorted(report["categories"], key=lambda category: -category["annotations"])[:_PLOTTED_CATEGORIES]
    with figures.figure(path, (12, 6.5), access) as figure:
        axes = figure.subplot_mosaic([["classes", "counts"], ["classes", "sizes"]])
        names = [figures.literal(figures.one_line(category["name"], 28)) for category in categories]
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
