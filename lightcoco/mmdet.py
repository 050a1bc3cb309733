"""mmdet's CocoDataset on a store. Importing this module registers it as "LightCocoDataset"."""

from __future__ import annotations

from typing import Any, Sequence

from mmdet import datasets
from mmdet.datasets import api_wrappers
from mmdet.registry import DATASETS

from lightcoco._base import log
from lightcoco._base.urls import is_url
from lightcoco._containers import SharedList, frameworks
from lightcoco._places.opening import open_store, plain_json
from lightcoco._serve import mmdet as steps
from lightcoco._serve.coco.api import COCO
from lightcoco._serve.coco.tables import document_of
from lightcoco._serve.refusals import repeats_ids, require_ids, require_object
from lightcoco._store.block import Record
from lightcoco._store.reader import Store

__all__ = ["CocoDataset"]

frameworks.adapt()  # now, since with `lazy_init` a read may be under way when the first dataset loads


@DATASETS.register_module(name="LightCocoDataset")
class CocoDataset(datasets.CocoDataset):
    """mmdet's CocoDataset, which parses an image's annotations when it is asked for them.

    `ann_file` is a store, or an annotation file, which is converted on first use and again when it has changed.
    A subclass that parses in its own way gets mmdet's own loading, and a warning that says why.
    """

    ann_file: Any
    data_list: Any

    def load_data_list(self) -> Sequence[Record]:
        store = open_store(self.ann_file)
        require_object(store)
        if self.ANN_ID_UNIQUE and repeats_ids(store) and not self._hides("load_data_list"):
            steps.refuse_repeated_ids(store, self.ann_file)
        if reason := self._obstacle(store):
            return self._load_as_mmdet(reason)
        coco = COCO()
        coco.dataset = document_of(store)
        require_ids(store, coco.dataset)
        coco.createIndex()
        return steps.load(self, coco, store)

    def filter_data(self) -> Sequence[Record]:
        if type(self.data_list) is not SharedList or self._hides("filter_data"):
            return super().filter_data()
        names = ("full_init", "load_data_list", "filter_data")
        is_stock = all(getattr(self, name).__func__ is getattr(CocoDataset, name) for name in names)
        return steps.filtered(self, is_stock and self.proposal_file is None and not self._fully_initialized)

    def _join_prefix(self) -> None:
        """mmengine puts `data_root` in front of a URL whose scheme it does not know."""
        named = self.ann_file
        super()._join_prefix()
        if is_url(named):
            self.ann_file = named

    def _hides(self, name: str) -> bool:
        """Whether a class that is mixed in after this one has its own version of a method."""
        return getattr(super(), name).__func__ is not getattr(datasets.CocoDataset, name)

    def _obstacle(self, store: Store) -> str | None:
        if self._hides("load_data_list"):
            return "it has its own load_data_list"
        if self.COCOAPI is not api_wrappers.COCO:
            return "it has its own COCOAPI"
        return steps.obstacle(self, store)

    def _load_as_mmdet(self, reason: str) -> list[Record]:
        log.warn(f"{type(self).__name__} loads into memory, as mmdet does, since {reason}.")
        named = self.ann_file
        try:
            with plain_json(named) as self.ann_file:
                return super().load_data_list()
        finally:
            self.ann_file = named
