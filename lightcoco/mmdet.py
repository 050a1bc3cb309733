"""mmdet's CocoDataset on a store. Importing this module registers it as "LightCocoDataset"."""

from __future__ import annotations

import logging
import os
from copy import deepcopy
from typing import Any, Sequence

from mmdet import datasets
from mmdet.datasets import api_wrappers
from mmdet.registry import DATASETS
from mmengine.fileio import load

from lightcoco._base.errors import RecordError
from lightcoco._base.lazy import cached_property
from lightcoco._base.urls import is_url
from lightcoco._coco.api import COCO
from lightcoco._coco.data_list import DataList, parse_odd_records, refuse_repeated_ids
from lightcoco._coco.image_filter import ImageFilter
from lightcoco._coco.index import Index
from lightcoco._coco.views import Images, ImagesByCategory
from lightcoco._open import plain_json
from lightcoco._store.block import Record

__all__ = ["CocoDataset"]

_logger = logging.getLogger("lightcoco")
_DataList = DataList  # the name that older pickles have

# A class with its own version of one of these expects a real list, which it may edit.
_LOADING = ("full_init", "load_data_list", "load_proposals", "filter_data")
# Those of a class that is mixed in after this one would not be reached.
_READING = ("get_data_info", "get_subset", "_get_unserialized_subset")


@DATASETS.register_module(name="LightCocoDataset")
class CocoDataset(datasets.CocoDataset):
    """mmdet's CocoDataset, which parses an image's annotations when it is asked for them.

    `ann_file` is a store, or an annotation file, which is converted on first use and again when it has changed.
    A subclass that loads or filters in its own way gets mmdet's own loading, and a warning that says why.
    """

    ann_file: Any
    data_list: Any = ()  # a subset of a serialised dataset has none
    proposal_file: Any
    _proposals: dict[str, Any] | None = None

    def load_data_list(self) -> Sequence[Record]:
        if reasons := self._customisations():
            return self._load_as_mmdet(f"it has its own {', '.join(reasons)}")
        coco = COCO(self.ann_file)
        if not isinstance(coco.imgs, Images):
            return self._load_as_mmdet("its image ids are rewritten on loading")
        self._index: Index = coco.imgs._index
        if "categories" not in coco.dataset:
            raise RecordError(f'{self.ann_file}: there is no "categories" list, so there are no classes. Add one.')
        self.cat_ids = coco.getCatIds(catNms=self.metainfo["classes"])
        self.cat2label = {category: label for label, category in enumerate(self.cat_ids)}
        self.serialize_data = False  # it would build the list, to share what the store already shares
        if not self._index.ids_are_unique and self.ANN_ID_UNIQUE:
            refuse_repeated_ids(self)
        parse_odd_records(self)
        return DataList(self, None, None)

    def _join_prefix(self) -> None:
        """mmengine puts `data_root` in front of a URL whose scheme it does not know."""
        named = self.ann_file
        super()._join_prefix()
        if is_url(named):
            self.ann_file = named

    def _customisations(self) -> list[str]:
        """What the lazy list would ignore."""
        order = type(self).__mro__
        found = [] if self.COCOAPI is api_wrappers.COCO else ["COCOAPI"]
        for place, cls in enumerate(order):
            if cls not in CocoDataset.__mro__:
                names = _LOADING + _READING if place > order.index(CocoDataset) else _LOADING
                found += [f"{cls.__name__}.{name}" for name in names if name in vars(cls)]
        return found

    def _load_as_mmdet(self, reason: str) -> list[Record]:
        _logger.warning("lightcoco: %s loads into memory, as mmdet does, since %s.", type(self).__name__, reason)
        named = self.ann_file
        try:
            with plain_json(named) as self.ann_file:
                return super().load_data_list()
        finally:
            self.ann_file = named

    @cached_property
    def cat_img_map(self) -> ImagesByCategory:
        return ImagesByCategory(self._index)

    def load_proposals(self) -> None:
        if not isinstance(self.data_list, DataList):
            return super().load_proposals()
        self.proposal_file = os.path.join(self.data_root or "", self.proposal_file)
        self._proposals = load(self.proposal_file, backend_args=self.backend_args)
        if len(self._proposals) != len(self.data_list):
            raise RecordError(
                f"{self.proposal_file}: it has proposals for {len(self._proposals):,} images, and "
                f"{self.ann_file} has {len(self.data_list):,}. Use proposals made from that file."
            )

    def filter_data(self) -> Sequence[Record]:
        if self.test_mode or self.filter_cfg is None or not isinstance(self.data_list, DataList):
            return super().filter_data()
        categories = tuple(self.cat_ids) if self.filter_cfg.get("filter_empty_gt", False) else None
        min_size = self.filter_cfg.get("min_size", 0)
        is_mmdets_parser = getattr(self.parse_data_info, "__globals__", None) is vars(datasets.coco)
        if is_mmdets_parser and self.data_list.is_whole:
            return DataList(self, ImageFilter(categories, min_size), None)
        # mmdet filters on what was parsed, which the index cannot tell.
        labelled = {image for category in categories or () for image in self.cat_img_map[category]}

        def passes(info: Record) -> bool:
            return (categories is None or info["img_id"] in labelled) and min(info["width"], info["height"]) >= min_size

        return self.data_list.subset(
            [place for place in range(len(self.data_list)) if passes(self.data_list.parse(place))]
        )

    def get_data_info(self, idx: int) -> Record:
        if not (self._fully_initialized and isinstance(self.data_list, DataList)):
            return super().get_data_info(idx)
        # The parent would deep-copy a record that has just been parsed.
        data_info = self.data_list.parse(idx)
        data_info["sample_idx"] = idx if idx >= 0 else len(self) + idx
        return data_info

    def _get_unserialized_subset(self, indices: Sequence[int] | int) -> Sequence[Record]:
        if isinstance(self.data_list, DataList) and isinstance(indices, (int, Sequence)):
            return self.data_list.subset(indices)
        return super()._get_unserialized_subset(indices)

    def get_subset(self, indices: Sequence[int] | int) -> CocoDataset:
        self.full_init()
        if not isinstance(self.data_list, DataList):
            return super().get_subset(indices)
        subset = deepcopy(self)
        subset.get_subset_(indices)
        return subset

    def _parse(self, row: int) -> Record:
        index = self._index
        block, first = index.store.locate(row)
        last = block.holder(first)
        image, annotations, _ = block.read(last)
        image["img_id"] = image["id"] if last == first else block.image_id(first)
        if not index.ids_are_unique:
            annotations = index.annotations([annotation["id"] for annotation in annotations])
        data_info = self.parse_data_info({"raw_ann_info": annotations, "raw_img_info": image})
        # A pipeline may edit what it is given.
        if data_info.get("caption_prompt"):
            data_info["caption_prompt"] = deepcopy(data_info["caption_prompt"])
        if self._proposals is not None:
            folder, name = os.path.split(data_info["img_path"])
            data_info["proposals"] = deepcopy(self._proposals[os.path.join(os.path.basename(folder), name)])
        return data_info
