"""mmdet's CocoDataset on a store. Importing this module registers it as "LightCocoDataset"."""

from __future__ import annotations

import os
from copy import deepcopy
from typing import Any, Sequence

import numpy as np
from mmdet import datasets
from mmdet.registry import DATASETS
from mmengine.fileio import load

from lightcoco._base.errors import RecordError, shown
from lightcoco._base.lazy import cached_property
from lightcoco._coco.api import COCO
from lightcoco._coco.image_filter import ImageFilter
from lightcoco._coco.index import Index
from lightcoco._coco.keys import id_keys
from lightcoco._coco.readonly import ReadOnlyDict
from lightcoco._coco.views import ImagesByCategory, LazyList
from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.orders import as_array

__all__ = ["CocoDataset"]


@DATASETS.register_module(name="LightCocoDataset")
class CocoDataset(datasets.CocoDataset):
    """mmdet's CocoDataset, which parses an image's annotations when it is asked for them.

    `ann_file` is a store, or an annotation file, which is converted on first use and again when it has changed.
    """

    data_list: Any
    proposal_file: Any
    _proposals: dict[str, Any] | None = None

    def load_data_list(self) -> Sequence[Record]:
        coco = COCO(self.ann_file)
        self._index: Index = coco.imgs._index
        if "categories" not in coco.dataset:
            raise RecordError(f'{self.ann_file}: there is no "categories" list, so there are no classes. Add one.')
        self.cat_ids = coco.getCatIds(catNms=self.metainfo["classes"])
        self.cat2label = {category: label for label, category in enumerate(self.cat_ids)}
        self.serialize_data = False  # it would build the list, to share what the store already shares
        if not self._index.ids_are_unique and self.ANN_ID_UNIQUE:
            self._refuse_repeated_ids()
        self._parse_odd_records()
        return _DataList(self, None, None)

    @cached_property
    def cat_img_map(self) -> ImagesByCategory:
        return ImagesByCategory(self._index)

    def load_proposals(self) -> None:
        self.proposal_file = os.path.join(self.data_root or "", self.proposal_file)
        self._proposals = load(self.proposal_file, backend_args=self.backend_args)
        if len(self._proposals) != len(self.data_list):
            raise RecordError(
                f"{self.proposal_file}: it has proposals for {len(self._proposals):,} images, and {self.ann_file} has "
                f"{len(self.data_list):,}. Use the proposals that were made from this file."
            )

    def filter_data(self) -> Sequence[Record]:
        if self.test_mode or self.filter_cfg is None:
            return self.data_list
        if not (isinstance(self.data_list, _DataList) and self.data_list.is_whole):
            return super().filter_data()
        categories = tuple(self.cat_ids) if self.filter_cfg.get("filter_empty_gt", False) else None
        return _DataList(self, ImageFilter(categories, self.filter_cfg.get("min_size", 0)), None)

    def get_data_info(self, idx: int) -> Record:
        if not (self._fully_initialized and isinstance(self.data_list, _DataList)):
            return super().get_data_info(idx)
        # The parent would deep-copy a record that has just been parsed.
        data_info = self.data_list.parse(idx)
        data_info["sample_idx"] = idx if idx >= 0 else len(self) + idx
        return data_info

    def _get_unserialized_subset(self, indices: Sequence[int] | int) -> Sequence[Record]:
        if isinstance(self.data_list, _DataList) and isinstance(indices, (int, Sequence)):
            return self.data_list.subset(indices)
        return super()._get_unserialized_subset(indices)

    def get_subset(self, indices: Sequence[int] | int) -> CocoDataset:
        self.full_init()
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

    def _parse_odd_records(self) -> None:
        """Raise now, as mmdet does, for a record that would fail in the middle of an epoch."""
        for block in self._index.store.scan():
            records, annotations = block.records, block.annotations
            odd = block.sums(traits.ODD_BOX(block) | traits.WITHOUT_BOX(block) | np.isnan(annotations["area"])) > 0
            odd |= traits.IMAGE_WITHOUT_FILE_NAME(block) | (records["width"] < 0) | (records["height"] < 0)
            for row in np.flatnonzero(odd & block.is_live()).tolist():
                try:
                    self._parse(records.start + row)
                except (KeyError, TypeError, ValueError) as error:
                    raise RecordError(
                        f"{self.ann_file}: mmdet cannot parse images[{records['position'][row]}] "
                        f"(id {shown(block.image(row)['id'])}) or its annotations: {error!r}. An image needs "
                        "file_name, width and height, and an annotation needs an area and a bbox of four numbers."
                    ) from error

    def _refuse_repeated_ids(self) -> None:
        store = self._index.store
        keys = np.concatenate([id_keys(block)[block.is_live()[block.owners()]] for block in store.scan()])
        distinct, counts = np.unique(keys, return_counts=True)
        if len(repeated := distinct[counts > 1]):
            tally = store.tally("annotations", "id", lambda block: np.isin(id_keys(block), repeated))
            raise RecordError(
                f"{self.ann_file}: annotation ids are not unique: {tally}. Give each annotation its own id."
            )


class _DataList(LazyList):
    """`data_list`: the images that pass a filter, or the chosen places among them."""

    def __init__(self, dataset: CocoDataset, wanted: ImageFilter | None, places: Any) -> None:
        super().__init__(dataset._index)
        self._dataset, self._wanted, self._places = dataset, wanted, places

    @cached_property
    def _passing(self) -> Sequence[int]:
        return self._index.distinct_images if self._wanted is None else self._wanted.rows(self._index)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_passing"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # As part of a copy of its dataset it stays lazy.
        if id(self._dataset) not in memo:
            return super().__deepcopy__(memo)
        twin = object.__new__(_DataList)
        vars(twin).update(vars(self), _dataset=memo[id(self._dataset)])
        return twin

    @property
    def is_whole(self) -> bool:
        return self._wanted is None and self._places is None

    def _rows(self) -> Any:
        return range(len(self._passing)) if self._places is None else self._places

    def _read(self, rows: np.ndarray) -> list[Any]:
        return [ReadOnlyDict(self._dataset._parse(self._passing[place])) for place in rows.tolist()]

    def parse(self, place: int) -> Record:
        return self._dataset._parse(self._passing[self._rows()[place]])

    def subset(self, indices: Sequence[int] | int) -> _DataList:
        """The first `indices`, or the last if it is negative, or those at the given places."""
        places = self._rows()
        if isinstance(indices, int):
            places = places[:indices] if indices >= 0 else places[indices:]
        else:
            places = as_array(places)[np.array(indices, np.int64)]
        return _DataList(self._dataset, self._wanted, places)
