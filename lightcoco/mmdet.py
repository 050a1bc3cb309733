"""mmdet's CocoDataset on a store. Importing this module registers it as "LightCocoDataset"."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, Sequence

from mmdet import datasets
from mmdet.datasets import api_wrappers
from mmdet.registry import DATASETS

from lightcoco._base import log
from lightcoco._base.errors import StoreError
from lightcoco._base.urls import is_url
from lightcoco._containers import SharedList
from lightcoco._containers.serialized import adapt_mmengine, serialize
from lightcoco._places.opening import open_store, plain_json
from lightcoco._serve.coco.api import COCO
from lightcoco._serve.coco.index import Index
from lightcoco._serve.coco.indexing import lazy_index
from lightcoco._serve.coco.refusals import require_ids, require_object
from lightcoco._serve.coco.tables import document_of
from lightcoco._serve.mmdet import data_list
from lightcoco._store.block import Record

__all__ = ["CocoDataset"]

_DataList = data_list.DataList  # the name that older pickles have

adapt_mmengine()  # now, since with `lazy_init` a read may be under way when the first dataset loads


@DATASETS.register_module(name="LightCocoDataset")
class CocoDataset(datasets.CocoDataset):
    """mmdet's CocoDataset, which parses an image's annotations when it is asked for them.

    `ann_file` is a store, or an annotation file, which is converted on first use and again when it has changed.
    A subclass that parses in its own way gets mmdet's own loading, and a warning that says why.
    """

    ann_file: Any
    data_list: Any

    def load_data_list(self) -> Sequence[Record]:
        index = Index(open_store(self.ann_file))
        require_object(index.store)
        if self.ANN_ID_UNIQUE and not (index.ids_are_unique or self._hides("load_data_list")):
            data_list.refuse_repeated_ids(index.store, self.ann_file)
        if reason := self._obstacle(index):
            return self._load_as_mmdet(reason)
        coco = COCO()
        coco.dataset = document_of(index.store)
        require_ids(index.store, coco.dataset)
        coco.createIndex()
        return data_list.load(self, coco, index)

    def _join_prefix(self) -> None:
        """mmengine puts `data_root` in front of a URL whose scheme it does not know."""
        named = self.ann_file
        super()._join_prefix()
        if is_url(named):
            self.ann_file = named

    def _hides(self, name: str) -> bool:
        """Whether a class that is mixed in after this one has its own version of a method."""
        return getattr(super(), name).__func__ is not getattr(datasets.CocoDataset, name)

    def _is_lazy_for(self, name: str) -> bool:
        return type(self.data_list) is SharedList and not self._hides(name)

    def _obstacle(self, index: Index) -> str | None:
        if self._hides("load_data_list"):
            return "it has its own load_data_list"
        if self.COCOAPI is not api_wrappers.COCO:
            return "it has its own COCOAPI"
        return data_list.obstacle(self, index)

    def _load_as_mmdet(self, reason: str) -> list[Record]:
        log.warn(f"{type(self).__name__} loads into memory, as mmdet does, since {reason}.")
        named = self.ann_file
        try:
            with plain_json(named) as self.ann_file:
                return super().load_data_list()
        finally:
            self.ann_file = named

    def filter_data(self) -> Sequence[Record]:
        if not self._is_lazy_for("filter_data"):
            return super().filter_data()
        steps = ("full_init", "load_data_list", "filter_data")
        is_stock = all(getattr(self, step).__func__ is getattr(CocoDataset, step) for step in steps)
        return data_list.filtered(self, is_stock and self.proposal_file is None and not self._fully_initialized)

    def _get_unserialized_subset(self, indices: Sequence[int] | int) -> Sequence[Record]:
        if not self._is_lazy_for("_get_unserialized_subset"):
            return super()._get_unserialized_subset(indices)
        return data_list.subset(self.data_list, indices)

    def _serialize_data(self) -> tuple[Any, Any]:
        return serialize(self.data_list) if self._is_lazy_for("_serialize_data") else super()._serialize_data()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if type(state.get("data_list")) is not data_list.DataList:
            return
        # lightcoco 0.3 and earlier pickled the bare list, and added proposals at each read.
        with suppress(StoreError):  # the store is gone, which only a read should raise
            self.data_list = SharedList.over(self.data_list)
            self.cat_img_map = lazy_index(document_of(state["_index"].store)).catToImgs  # type: ignore[union-attr]
            for record in self.data_list if state.get("_proposals") else ():
                folder, name = os.path.split(record["img_path"])
                record["proposals"] = state["_proposals"][os.path.join(os.path.basename(folder), name)]
