"""detectron2's and DeepSolo's registration functions, serving from stores. Changing the import is the whole edit.

Importing this module also teaches detectron2's loaders to filter lightcoco datasets: see docs/reference/detectron2.md.
"""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping

from detectron2.data import DatasetCatalog, MetadataCatalog

from lightcoco._base.paths import PathLike
from lightcoco._detectron2 import hooks, loaders
from lightcoco._detectron2.lists import StoreList
from lightcoco._records.detection import Detectron2Format
from lightcoco._records.text import TEXT_FORMATS, TextFormat
from lightcoco._run.pycocotools import serve_to_evaluators

__all__ = ["register_coco_instances", "register_coco_panoptic", "register_lvis_instances", "register_text_instances"]

hooks.install()


def register_coco_instances(name: str, metadata: Mapping[str, Any], json_file: PathLike, image_root: PathLike) -> None:
    """Register a COCO file, or its store, for detection, segmentation and keypoints."""
    format = Detectron2Format(os.fspath(image_root), ())
    _register(name, lambda: loaders.instances(format, json_file, name), json_file, image_root, "coco", metadata)


def register_lvis_instances(name: str, metadata: Mapping[str, Any], json_file: PathLike, image_root: PathLike) -> None:
    """Register an LVIS file, or its store. As in detectron2, `name` must hold "v0.5", "v1" or "cocofied"."""
    _register(name, lambda: loaders.lvis(json_file, image_root, name), json_file, image_root, "lvis", metadata)


def register_text_instances(
    name: str,
    metadata: Mapping[str, Any],
    json_file: PathLike,
    image_root: PathLike,
    voc_size_cfg: int | None = None,
    num_pts_cfg: int | None = None,
    *,
    format: str = "deepsolo",
) -> None:
    """Register a scene-text file, or its store. After `image_root`, pass what the project named by `format` passes.

    "deepsolo" takes `voc_size_cfg` and `num_pts_cfg`, "deepsolo++" only `num_pts_cfg`, and "adelaidet" neither.
    """
    if format not in TEXT_FORMATS:
        raise ValueError(f"format is one of {', '.join(TEXT_FORMATS)}; not {format!r}")
    if format == "deepsolo++" and num_pts_cfg is None:
        num_pts_cfg = voc_size_cfg  # the fifth argument of DeepSolo++'s function
    needed = {"deepsolo": (voc_size_cfg, num_pts_cfg), "deepsolo++": (num_pts_cfg,), "adelaidet": ()}[format]
    if None in needed:
        raise TypeError(
            'format="deepsolo" needs voc_size_cfg and num_pts_cfg, and format="deepsolo++" needs num_pts_cfg. '
            'For AdelaiDet, pass format="adelaidet".'
        )
    chosen = TextFormat(format, os.fspath(image_root), (), voc_size_cfg or 0, num_pts_cfg or 0, name)
    _register(name, lambda: loaders.instances(chosen, json_file, name), json_file, image_root, "text", metadata)


def register_coco_panoptic(
    name: str,
    metadata: Mapping[str, Any],
    image_root: PathLike,
    panoptic_root: PathLike,
    panoptic_json: PathLike,
    instances_json: PathLike | None = None,
) -> None:
    """Register a panoptic file, or its store. `metadata` maps thing and stuff ids to contiguous ones."""
    panoptic = {
        "panoptic_root": panoptic_root,
        "panoptic_json": panoptic_json,
        "ignore_label": 255,
        "label_divisor": 1000,
    }

    loaders.fetch_with_lightcoco(os.fspath(panoptic_json), serve_to_evaluators)

    def load() -> Any:
        return loaders.panoptic(panoptic_json, image_root, panoptic_root, metadata)

    _register(name, load, instances_json, image_root, "coco_panoptic_seg", {**panoptic, **metadata})


def _register(
    name: str,
    load: Callable[[], Any],
    json_file: PathLike | None,
    image_root: PathLike,
    evaluator_type: str,
    metadata: Mapping[str, Any],
) -> None:
    # As on detectron2's main branch, a COCO name may be registered again, if its metadata agrees.
    if evaluator_type != "coco" or name not in DatasetCatalog:
        DatasetCatalog.register(name, lambda: StoreList.over(load()))
    MetadataCatalog.get(name).set(json_file=json_file, image_root=image_root, evaluator_type=evaluator_type, **metadata)
    if json_file is not None:
        serve_to_evaluators(os.fspath(json_file))
        loaders.fetch_with_lightcoco(os.fspath(json_file), serve_to_evaluators)
