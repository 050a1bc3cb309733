"""The map-style dataset."""

from __future__ import annotations

import operator
import os
import re
from collections import abc
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence, overload

import numpy as np

from lightcoco._base import log
from lightcoco._base.errors import shown
from lightcoco._base.lazy import cached_property
from lightcoco._base.memory import share_heap_with_forks
from lightcoco._base.paths import PathLike
from lightcoco._places.opening import open_store
from lightcoco._serve.records.detection import (
    Detectron2Format,
    FrameworkFormat,
    OneClassFormat,
    class_names,
    contiguous_ids,
)
from lightcoco._serve.records.formats import Builder, CocoFormat, Format, ItemFormat, Locator, has_items
from lightcoco._serve.records.lvis import LvisFormat
from lightcoco._serve.records.panoptic import PanopticFormat
from lightcoco._serve.records.selection import Filter, Step, select, sliced
from lightcoco._serve.records.text import TEXT_FORMATS, TextFormat, voc_size_of
from lightcoco._store.manifest import damaged
from lightcoco._store.reader import Store

if TYPE_CHECKING or find_spec("torch") is None:
    Dataset = object
else:
    from torch.utils.data import Dataset

_FORMATS = ("detectron2", "coco", "lvis", "panoptic", *TEXT_FORMATS)
_USUAL_IMAGE_KEYS = ("id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "date_captured")
_MAPPED = ("_rows", "_locate", "_build")
_ARRAYS = {"boxes": "bbox", "category_ids": "category_id", "areas": "area", "iscrowd": "iscrowd"}


class LightCocoDataset(Dataset):
    """A COCO-style file as a lazy sequence of records, read from pages that all processes share.

    In detectron2's DatasetCatalog it is a list, as a loader's result is, and it fills in the dataset's metadata.

    Args:
        path: A store, or an annotation file, which is converted on first use and again when it has changed.
        image_root: Joined to each `file_name`, except in the "coco" format.
        format: "detectron2", "coco", "lvis", "panoptic", "deepsolo", "deepsolo++" or "adelaidet". By default
            "detectron2", except for a panoptic file or one of LVIS v1.
        extra_annotation_keys: The custom keys to keep. By default all in "detectron2" and none in the text formats.
        extra_image_keys: The custom keys of images to keep, such as "caption". By default none.
        filter_empty: Leave out images that have no annotation other than crowds.
        min_keypoints: Leave out images with fewer visible keypoints.
        transform: Applied to each record.
        voc_size: For "deepsolo", the config's VOC_SIZE. A `rec` of only this is blank. By default the file's padding.
        num_points: For both DeepSolo formats, the config's NUM_POINTS.
        dataset_name: Both DeepSolo formats keep images without text only if this holds "test" or "val". By
            default its name in detectron2's catalog.
        panoptic_root: For "panoptic", the folder of the PNG files. By default the file's path without its suffix.
    """

    _source: str | None = None  # the name that it was given. A pickle leaves that out, since a URL may hold a password

    def __init__(
        self,
        path: PathLike,
        image_root: PathLike = "",
        *,
        format: str | None = None,
        extra_annotation_keys: Sequence[str] | None = None,
        extra_image_keys: Sequence[str] | None = None,
        filter_empty: bool = False,
        min_keypoints: int = 0,
        transform: Callable[[Any], Any] | None = None,
        voc_size: int | None = None,
        num_points: int = 25,
        dataset_name: str | None = None,
        panoptic_root: PathLike | None = None,
    ) -> None:
        keys = _keys("extra_annotation_keys", extra_annotation_keys)
        image_keys = _keys("extra_image_keys", extra_image_keys)
        if format not in (None, *_FORMATS):
            raise ValueError(f"format is one of {', '.join(_FORMATS)}; not {format!r}")
        if format == "coco" and (keys, image_keys) != (None, None):
            raise ValueError('format="coco" keeps every key, so it takes no extra_annotation_keys or extra_image_keys')
        self._source = os.fspath(path)
        store, root = open_store(path), os.fspath(image_root)
        wanted = Filter(False, bool(filter_empty), max(min_keypoints, 0))
        chosen: Format
        if format in TEXT_FORMATS:
            if voc_size is None:
                voc_size = voc_size_of(store) if format == "deepsolo" else 0
            if dataset_name is None and not store.annotations.count:
                dataset_name = "test"  # which is all that such a file can be for
            chosen = TextFormat(format, root, keys, voc_size, num_points, dataset_name)
        elif has_items(store) and (root, keys, image_keys, wanted) == ("", None, None, Filter()):
            chosen = ItemFormat()
        elif format == "coco":
            chosen = CocoFormat()
        elif format == "lvis" or (format is None and LvisFormat.suits(store)):
            if keys or image_keys:
                raise ValueError("the lvis format keeps no extra_annotation_keys or extra_image_keys")
            chosen = LvisFormat(os.path.join(root, ""), contiguous_ids(store))
        elif format == "panoptic" or (format is None and PanopticFormat.suits(store)):
            if keys or image_keys or wanted != Filter():
                raise ValueError("the panoptic format keeps no extra keys, and has no filters")
            if panoptic_root is None:
                panoptic_root = re.sub(r"\.(json(\.gz|\.zst)?|lightcoco)$", "", self._source)
            chosen = PanopticFormat(root, os.fspath(panoptic_root), PanopticFormat.class_metadata(store))
        else:
            chosen = (OneClassFormat if OneClassFormat.suits(store) else Detectron2Format)(root, keys)
        if isinstance(chosen, FrameworkFormat):
            chosen.image_keys = image_keys or ()
        self._open(store, chosen, wanted, transform)
        dropped = [key for key in store.images.fields if key not in _USUAL_IMAGE_KEYS]
        if dropped and image_keys is None and isinstance(chosen, Detectron2Format):
            log.warn(
                f"{store.path}: records lack the image keys {shown(dropped)}. Name those to keep in extra_image_keys, "
                "or pass []."
            )

    @classmethod
    def _in_format(cls, format: Format, store: Store) -> LightCocoDataset:
        """For adapters, which have formats of their own."""
        dataset = object.__new__(cls)
        dataset._open(store, format, Filter(), None)
        return dataset

    def _open(self, store: Store, format: Format, wanted: Filter, transform: Callable[[Any], Any] | None) -> None:
        share_heap_with_forks()
        format.check(store)
        self._store, self._build = store, format.builder(store)
        self._format, self._transform = format, transform
        self._steps = _first_steps(format, wanted)
        if not len(self) and store.images.count:
            log.warn(f"{store.path}: none of its {store.images.count} images has a usable annotation")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_generation" in state:  # as lightcoco 0.1 pickled it. A subclass's pickle names nothing that _saved has
            self._store = Store.open_later(vars(self).pop("_generation"))

    @cached_property
    def _rows(self) -> Sequence[int]:
        return select(self._store, self._format, self._steps)

    @cached_property
    def _locate(self) -> Locator:
        return self._format.locator(self._store)

    @cached_property
    def _build(self) -> Builder:
        return self._format.builder(self._store)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in (*_MAPPED, "_source")}

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: slice) -> LightCocoDataset: ...
    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Any: ...
    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return self._with(_steps=sliced(self._steps, range(len(self))[index]), _build=self._build)
        row = self._row(index)
        try:
            record = self._build(*self._locate(row))
        except (LookupError, TypeError, AttributeError) as error:  # the format has checked all records of a whole store
            raise damaged(self.path, f"record {index} cannot be built ({error!r})") from error
        return record if self._transform is None else self._transform(record)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"LightCocoDataset({str(self.path)!r}, format={self._format.name!r}, images={len(self)})"

    @property
    def path(self) -> Path:
        """The store."""
        return self._store.path

    @property
    def class_names(self) -> list[str]:
        """The name of each contiguous class: detectron2's `thing_classes`."""
        return self._format.class_metadata(self._store).get("thing_classes") or class_names(self._store)

    def arrays(self, index: int) -> dict[str, np.ndarray]:
        """An image's stored `boxes`, source `category_ids`, `areas` and `iscrowd`, as read-only arrays.

        All its annotations are there, also those that the format drops. A missing box or area is NaN, and a category
        id that is missing or not an integer is -1.
        """
        if self._store.is_results or isinstance(self._format, PanopticFormat):  # each record is one annotation
            block, row = self._locate(self._row(index))
            span = slice(row, row + 1)
        else:
            block, row = self._store.locate(self._row(index))
            span = block.span(block.holder(row))
        arrays = {}
        for name, column in _ARRAYS.items():
            # A copy: torch.from_numpy ignores the read-only mark, and a write to a mapped page ends the process.
            arrays[name] = block.annotations[column][span].copy()
            arrays[name].setflags(write=False)
        return arrays

    @property
    def _is_as_stored(self) -> bool:
        """Whether records are as the format builds them."""
        kind, base = type(self), LightCocoDataset
        return self._transform is None and kind.__getitem__ is base.__getitem__ and kind.__len__ is base.__len__

    def _row(self, index: Any) -> int:
        try:
            return self._rows[operator.index(index)]
        except IndexError:
            raise IndexError(f"index {index} is outside a dataset of {len(self):,} images") from None

    def _with(self, **changes: Any) -> LightCocoDataset:
        """A copy on the same store, with other steps or another format."""
        made = object.__new__(type(self))
        vars(made).update({name: value for name, value in vars(self).items() if name not in _MAPPED}, **changes)
        return made

    def _with_format(self, format: Format) -> LightCocoDataset:
        """The same dataset, with other options of its format. Only an unsliced one may change `drops_empty_images`."""
        if vars(format) == vars(self._format):
            return self
        format.check(self._store)
        if format.drops_empty_images == self._format.drops_empty_images:
            return self._with(_format=format)
        wanted = next((step for step in self._steps if isinstance(step, Filter)), Filter())
        return self._with(_format=format, _steps=_first_steps(format, wanted))


def _first_steps(format: Format, wanted: Filter) -> tuple[Step, ...]:
    wanted = wanted._replace(any_annotation=format.drops_empty_images)
    return () if wanted == Filter() else (wanted,)


def _keys(argument: str, keys: Sequence[str] | None) -> tuple[str, ...] | None:
    if isinstance(keys, str):
        raise TypeError(f"{argument} is a list of keys, such as [{keys!r}]")
    return None if keys is None else tuple(keys)


abc.Sequence.register(LightCocoDataset)  # for random.sample
