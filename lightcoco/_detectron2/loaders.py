"""Lazy counterparts of the loaders of detectron2 and DeepSolo. Like those, they set metadata when they are called."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any, Callable, Mapping

from detectron2.data import MetadataCatalog
from detectron2.data.datasets.lvis import get_lvis_instances_meta
from detectron2.utils.file_io import PathHandler, PathManager

from lightcoco._base.errors import RecordError
from lightcoco._base.paths import PathLike
from lightcoco._open import local_name, open_store
from lightcoco._records.dataset import LightCocoDataset
from lightcoco._records.detection import contiguous_ids
from lightcoco._records.formats import Format
from lightcoco._records.lvis import LvisFormat
from lightcoco._records.panoptic import PanopticFormat


def open_as(format: Format, json_file: PathLike) -> LightCocoDataset:
    return LightCocoDataset._in_format(format, open_store(PathManager.get_local_path(os.fspath(json_file))))


def instances(format: Format, json_file: PathLike, name: str) -> LightCocoDataset:
    dataset = open_as(format, json_file)
    classes = contiguous_ids(dataset._store)
    MetadataCatalog.get(name).set(thing_classes=dataset.class_names, thing_dataset_id_to_contiguous_id=classes)
    return dataset


def lvis_format(image_root: PathLike, name: str) -> LvisFormat:
    return LvisFormat(os.fspath(image_root), get_lvis_instances_meta(name).get("thing_dataset_id_to_contiguous_id"))


def lvis(json_file: PathLike, image_root: PathLike, name: str) -> LightCocoDataset:
    MetadataCatalog.get(name).set(**get_lvis_instances_meta(name))
    return open_as(lvis_format(image_root, name), json_file)


def panoptic(
    json_file: PathLike, image_root: PathLike, panoptic_root: PathLike, metadata: Mapping[str, Any]
) -> LightCocoDataset:
    dataset = open_as(PanopticFormat(os.fspath(image_root), os.fspath(panoptic_root), metadata), json_file)
    for record in dataset[:1]:
        for path in (record["file_name"], record["pan_seg_file_name"]):
            if not PathManager.isfile(path):
                raise RecordError(f"{json_file}: annotations[0] names {path!r}, which is missing. Check the roots.")
    return dataset


def fetch_with_lightcoco(url: str, fetched: Callable[[str], None]) -> None:
    """detectron2's own handler keeps a download for ever, logs its signature, and knows no stores.

    Loaders and evaluators all ask PathManager for the file, so they see one copy. `fetched` is told its path.
    """
    if url.startswith(("http://", "https://")) and find_spec("fsspec") and find_spec("aiohttp"):
        PathManager.register_handler(_Handler(url, fetched), allow_override=True)


class _Handler(PathHandler):
    def __init__(self, url: str, fetched: Callable[[str], None]) -> None:
        super().__init__()
        self._url, self._fetched = url, fetched

    def _get_supported_prefixes(self) -> list[str]:
        return [self._url]

    def _get_local_path(self, path: str, **options: Any) -> str:
        self._fetched(local := local_name(path))
        return local

    def _open(self, path: str, mode: str = "r", **options: Any) -> Any:
        return open(self._get_local_path(path), mode)
