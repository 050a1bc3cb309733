"""Comparing a lazy dataset with another loader, on a sample of its file."""

from __future__ import annotations

import logging
import os
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np

from lightcoco._base.errors import shown
from lightcoco._records.dataset import LightCocoDataset
from lightcoco._store import flags
from lightcoco._store.block import Block
from lightcoco._store.cache import cached
from lightcoco._store.export import write_document
from lightcoco._store.orders import as_array
from lightcoco._store.reader import Store

_SPREAD = 32
_OF_EACH_TRAIT = 256
_TOLERANCE = 1e-9


def first_difference(dataset: LightCocoDataset, source: str, load: Callable[[str], Any]) -> str | None:
    """Call `load` on a file of some of the dataset's images, and describe where its records differ."""
    store = dataset._store
    rows = cached(store, "sample", lambda: [_telling_rows(store)])
    texts: dict[str, list[tuple[int, bytes]]] = {"images": [], "annotations": []}
    annotation_rows = []
    for block, row in map(store.locate, rows.tolist()):
        if not block.records["flags"][row] & flags.NO_IMAGE:
            texts["images"].append((block.records["position"][row], block.image_text(row).tobytes()))
        local = np.arange(block.span(row).start, block.span(row).stop)
        texts["annotations"] += zip(block.annotations["position"][local].tolist(), block.annotation_texts(local))
        annotation_rows += (local + block.annotations.start).tolist()

    with tempfile.TemporaryDirectory() as folder:
        # Loaders look for words such as "minival" or "train" in the path.
        path = Path(folder, *(part for part in source.split(os.sep) if part != ".."))
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            write_document(store, file, lambda table: [[text for _, text in sorted(texts[table])]])
        disabled = logging.root.manager.disable
        logging.disable(logging.WARNING)  # what a loader says about the sample would mislead
        try:
            theirs = load(str(path))
        finally:
            logging.disable(disabled)

    sampled = annotation_rows if dataset._format.name == "panoptic" else rows
    ours = [dataset[index] for index in np.flatnonzero(np.isin(as_array(dataset._rows), sampled))]
    return next(_differences(ours, theirs, "sample"), None)


def _telling_rows(store: Store) -> np.ndarray:
    """Evenly spread records, and some with each trait on which a fork may act."""
    firsts: dict[tuple[str, Any], int] = {}
    extremes: dict[tuple[str, int], tuple[float, int]] = {}
    for block in store.scan():
        for trait, values, rows in _traits(block):
            distinct, places = np.unique(values, return_index=True)
            for value, row in zip(distinct[:_OF_EACH_TRAIT].tolist(), rows[places].tolist()):
                firsts.setdefault((trait, value), row)
        for measure, values, rows in _measures(block):
            for sign in (1, -1) if not np.isnan(values).all() else ():
                at = np.nanargmax(sign * values)
                candidate = (float(sign * values[at]), int(rows[at]))
                extremes[measure, sign] = max(candidate, extremes.get((measure, sign), candidate))
    spread = np.linspace(0, store.record_count - 1, min(_SPREAD, store.record_count)).astype(int).tolist()
    chosen = {*spread, *firsts.values(), *(row for _, row in extremes.values())}
    # Only the last of repeated images has annotations, and only it is served.
    return np.array([row for row in sorted(chosen) if not _flags(store, row) & flags.SUPERSEDED], np.int64)


def _traits(block: Block) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rows = block.records.start + np.arange(block.records.count)
    yield "image flags", block.records["flags"], rows
    yield "all blank", block.sums(block.annotations["rec_fill"] < 0) == 0, rows
    owners = rows[block.owners()]
    for name in ("flags", "iscrowd", "rec_fill", "category_index", "visible_keypoints"):
        yield name, block.annotations[name], owners


def _measures(block: Block) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rows = block.records.start + np.arange(block.records.count)
    yield "annotations", np.diff(block.records["annotation_end"], prepend=0).astype(float), rows
    for name in ("width", "height"):
        yield name, block.records[name].astype(float), rows
    owners = rows[block.owners()]
    yield "area", block.annotations["area"], owners
    for index in range(4):
        yield f"bbox {index}", block.annotations["bbox"][:, index], owners


def _flags(store: Store, row: int) -> int:
    block, local = store.locate(row)
    return block.records["flags"][local]


def _differences(ours: Any, theirs: Any, where: str) -> Iterator[str]:
    if type(ours) is not type(theirs):
        yield f"{where} is a {type(theirs).__name__}, not a {type(ours).__name__}"
    elif isinstance(ours, dict):
        if ours.keys() != theirs.keys():
            yield f"{where} differs in the keys {shown(sorted(map(str, ours.keys() ^ theirs.keys())))}"
        for key in ours.keys() & theirs.keys():
            yield from _differences(ours[key], theirs[key], f"{where}[{shown(key)}]")
    elif isinstance(ours, list):
        if len(ours) != len(theirs):
            yield f"{where} has {len(theirs)} items, not {len(ours)}"
        elif not ours or isinstance(ours[0], dict) or repr(ours) != repr(theirs):
            for index, pair in enumerate(zip(ours, theirs)):
                yield from _differences(*pair, f"{where}[{index}]")
    elif isinstance(ours, np.ndarray):
        alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if not (
            alike and (ours.tobytes() == theirs.tobytes() or np.allclose(ours, theirs, 0, _TOLERANCE, equal_nan=True))
        ):
            yield f"{where} is another array"
    elif repr(ours) != repr(theirs):
        yield f"{where} is {shown(theirs)}, not {shown(ours)}"
