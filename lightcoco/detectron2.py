"""detectron2's and DeepSolo's registration functions, serving from stores. Changing the import is the whole edit.

See docs/reference/detectron2.md.
"""

from __future__ import annotations

from typing import Any, Mapping

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import lvis

from lightcoco._base.paths import PathLike
from lightcoco._places.opening import open_store
from lightcoco._serve.detectron2.evaluators import offer_to_evaluators
from lightcoco._serve.detectron2.lists import StoreList
from lightcoco._serve.detectron2.loaders import counterpart
from lightcoco._serve.detectron2.metadata import PANOPTIC
from lightcoco._serve.records.text import TEXT_FORMATS

__all__ = ["register_coco_instances", "register_coco_panoptic", "register_lvis_instances", "register_text_instances"]


def register_coco_instances(name: str, metadata: Mapping[str, Any], json_file: PathLike, image_root: PathLike) -> None:
    """Register a COCO file, or its store, for detection, segmentation and keypoints."""
    # As on detectron2's main branch, a name may be registered again, if its metadata agrees.
    if name not in DatasetCatalog:
        _register(name, "coco", json_file, image_root=image_root)
    MetadataCatalog.get(name).set(json_file=json_file, image_root=image_root, evaluator_type="coco", **metadata)


def register_lvis_instances(name: str, metadata: Mapping[str, Any], json_file: PathLike, image_root: PathLike) -> None:
    """Register an LVIS file, or its store. As in detectron2, `name` must hold "v0.5", "v1" or "cocofied"."""
    _register(name, "lvis", json_file, image_root=image_root)
    MetadataCatalog.get(name).set(json_file=json_file, image_root=image_root, evaluator_type="lvis", **metadata)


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
    _register(name, format, json_file, image_root=image_root, voc_size_cfg=voc_size_cfg, num_pts_cfg=num_pts_cfg)
    MetadataCatalog.get(name).set(json_file=json_file, image_root=image_root, evaluator_type="text", **metadata)


def register_coco_panoptic(
    name: str,
    metadata: Mapping[str, Any],
    image_root: PathLike,
    panoptic_root: PathLike,
    panoptic_json: PathLike,
    instances_json: PathLike | None = None,
) -> None:
    """Register a panoptic file, or its store. `metadata` maps thing and stuff ids to contiguous ones."""
    _register(name, "panoptic", panoptic_json, image_dir=image_root, gt_dir=panoptic_root, meta=metadata)
    files = {"panoptic_root": panoptic_root, "panoptic_json": panoptic_json, "json_file": instances_json}
    MetadataCatalog.get(name).set(image_root=image_root, **files, **{**PANOPTIC, **metadata})
    if instances_json is not None:
        offer_to_evaluators(instances_json)


def _register(name: str, kind: str, json_file: PathLike, **arguments: Any) -> None:
    """`arguments` are the others that the original loader takes."""

    def load() -> Any:
        given = {"json_file": json_file, "dataset_name": name, **arguments}
        dataset, metadata = counterpart(kind, vars(lvis), given, open_store)  # that module has all that any kind needs
        MetadataCatalog.get(name).set(**metadata)
        return StoreList.over(dataset)

    DatasetCatalog.register(name, load)
    offer_to_evaluators(json_file)
