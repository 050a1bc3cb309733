"""From the arguments of one of detectron2's or DeepSolo's loaders to its records, read from a store."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping

from lightcoco._base.errors import RecordError
from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.records.detection import THING_IDS, Detectron2Format
from lightcoco._serve.records.formats import Format
from lightcoco._serve.records.lvis import LvisFormat
from lightcoco._serve.records.panoptic import PanopticFormat
from lightcoco._serve.records.text import TextFormat
from lightcoco._serve.refusals import repeats_ids
from lightcoco._store.reader import Store


def counterpart(
    kind: str, project: Mapping[str, Any], given: Mapping[str, Any], opener: Callable[[str], Store]
) -> tuple[LightCocoDataset, Mapping[str, Any]]:
    """The loader's records, and the metadata that it would set. `project` is its globals, and `given` its arguments."""
    paths = project["PathManager"]
    path = paths.get_local_path(os.fspath(given["json_file"]))
    store = opener(path)
    if kind == "panoptic":
        panoptic = PanopticFormat(os.fspath(given["image_dir"]), os.fspath(given["gt_dir"]), given["meta"])
        return _with_first_image(LightCocoDataset._in_format(panoptic, store), paths.isfile), {}
    name, root = given["dataset_name"], os.fspath(given["image_root"])
    format: Format
    if kind == "lvis":
        metadata = project["get_lvis_instances_meta"](name)
        format = LvisFormat(root, metadata.get(THING_IDS))
    elif kind == "coco":
        format = Detectron2Format(root, tuple(given.get("extra_annotation_keys") or ()))
    else:
        format = TextFormat(kind, root, (), given.get("voc_size_cfg") or 0, given.get("num_pts_cfg") or 0, name)
    dataset = LightCocoDataset._in_format(format, store)
    # The loaders excuse "minival", since COCO 2014's files of that name repeat a few ids.
    if (kind == "lvis" or "minival" not in path) and has_unusable_ids(store):
        raise RecordError(
            f"{store.path}: annotation ids are not unique, so an evaluator would take some annotations for others. "
            "`lightcoco validate` names them. Give each annotation its own id."
        )
    return dataset, metadata if kind == "lvis" else format.class_metadata(store)


def has_unusable_ids(store: Store) -> bool:
    """Whether annotations have ids, but not each its own."""
    return 0 < store.annotations.fields.get("id", 0) < store.annotations.count or repeats_ids(store)


def _with_first_image(dataset: LightCocoDataset, exists: Callable[[str], bool]) -> LightCocoDataset:
    if not len(dataset):
        raise RecordError(f"{dataset.path}: there are no annotations, so there are no panoptic records.")
    for path in (dataset[0]["file_name"], dataset[0]["pan_seg_file_name"]):
        if not exists(path):
            raise RecordError(f"{dataset.path}: annotations[0] names {path!r}, which is missing. Check the roots.")
    return dataset
