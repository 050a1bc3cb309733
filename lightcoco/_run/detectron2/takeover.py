"""Serving a dataset that a script registered with its own loader, if lightcoco's records are the same."""

from __future__ import annotations

import logging
import os
from typing import Any, Callable, Sequence
from unittest.mock import patch

from detectron2.utils import comm

from lightcoco._base.errors import shown
from lightcoco._records.dataset import LightCocoDataset
from lightcoco._records.detection import Detectron2Format
from lightcoco._records.text import TextFormat
from lightcoco._run import ground_truth
from lightcoco._run.detectron2 import loaders
from lightcoco._run.detectron2.probe import LOADERS, Call, probe, strings_in
from lightcoco._run.detectron2.sample import first_difference

logger = logging.getLogger("lightcoco")

# The keys that the known loaders read or write.
_KNOWN_KEYS = frozenset(
    {"id", "image_id", "file_name", "height", "width", "annotations", "name", "category_id", "iscrowd", "ignore"}
    | {"bbox", "bbox_mode", "segmentation", "counts", "size", "keypoints", "segments_info"}
    | {"coco_url", "neg_category_ids", "not_exhaustive_category_ids"}
    | {"bezier_pts", "rec", "language", "text", "beziers", "boundary", "polyline"}
)


class _LeftAlone(Exception):
    pass


class Takeover:
    def __init__(self, leave: Sequence[str]) -> None:
        self._leave = leave
        self._reported: set[str] = set()
        self._loading = False

    def load(self, name: str, registered: Callable[[], Any]) -> Any:
        if self._loading:  # one registered function builds on another, and may edit its records
            return registered()
        with patch.object(self, "_loading", True), ground_truth.suspended():
            try:
                if name in self._leave:
                    raise _LeftAlone("--leave names it")
                dataset = _equivalent(probe(registered))
            except Exception as error:  # whatever went wrong, the script's own function gives the right records
                reason = str(error) if isinstance(error, _LeftAlone) else f"{type(error).__name__}: {error}"
            else:
                self._report(name, logging.INFO, "serving %r from %s (%d images)", dataset.path, len(dataset))
                return dataset
            records = registered()
            if not isinstance(records, LightCocoDataset):
                self._report(name, logging.WARNING, "left %r alone: %s", reason)
            return records

    def _report(self, name: str, level: int, message: str, *details: Any) -> None:
        if name not in self._reported and comm.is_main_process():
            self._reported.add(name)
            logger.log(level, f"lightcoco: {message}", name, *details)


def _equivalent(call: Call | None) -> LightCocoDataset:
    if call is None:
        raise _LeftAlone(f"its function is not just one call of {', '.join(LOADERS)}")
    call.arguments.apply_defaults()
    path_name, path = next(iter(call.arguments.arguments.items()))

    def load_original(sample: str) -> Any:
        call.arguments.arguments[path_name] = sample
        return call.loader(*call.arguments.args, **call.arguments.kwargs)

    dataset = _counterpart(call.name, dict(call.arguments.arguments))
    # A sample can miss a rare value of a custom key, so a loader must not mention one.
    custom = {*dataset._store.images.fields, *dataset._store.annotations.fields} - _KNOWN_KEYS
    if mentioned := sorted(custom & strings_in(call.loader)):
        raise _LeftAlone(f"its {call.name} uses the keys {shown(mentioned)}, which the known loaders do not")
    if difference := first_difference(dataset, os.fspath(path), load_original):
        raise _LeftAlone(f"its {call.name} gives other records than lightcoco: {difference}")
    return dataset


def _counterpart(loader: str, arguments: dict[str, Any]) -> LightCocoDataset:
    """The dataset that the loader's name and arguments suggest. It sets no metadata: the script's loader does."""
    path, root, *others = (
        os.fspath(value) if isinstance(value, os.PathLike) else value for value in arguments.values()
    )
    if loader == "load_coco_panoptic_json":
        return loaders.panoptic(path, root, *others[:2])
    name, extra_keys = arguments.get("dataset_name"), tuple(arguments.get("extra_annotation_keys") or ())
    if name is None:
        raise _LeftAlone(f"{loader} is given no dataset_name, so it keeps the file's category ids")
    if loader == "load_coco_json":
        return loaders.open_as(Detectron2Format(root, extra_keys), path)
    if loader == "load_lvis_json":
        return loaders.open_as(loaders.lvis_format(root, name), path)
    voc_size, points = arguments.get("voc_size_cfg"), arguments.get("num_pts_cfg")
    format = "adelaidet" if points is None else "deepsolo++" if voc_size is None else "deepsolo"
    return loaders.open_as(TextFormat(format, root, extra_keys, voc_size or 0, points or 0, name), path)
