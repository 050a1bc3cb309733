"""The steps of mmdet's `CocoDataset.full_init`, on a list that parses an image's annotations when they are read."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any, Sequence

import numpy as np

from lightcoco._base.errors import RecordError, shown
from lightcoco._base.lazy import cached_property
from lightcoco._containers import SharedList
from lightcoco._serve.coco.index import Index, id_keys
from lightcoco._serve.coco.serving import rewrites_ids
from lightcoco._serve.mmdet.image_filter import ImageFilter
from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.reader import Store

# All that mmdet's `parse_data_info` reads from its dataset.
_SETTINGS = ("data_prefix", "seg_map_suffix", "return_classes", "caption_prompt", "metainfo", "cat_ids", "cat2label")


class DataList:
    """The records of a store's images, each parsed afresh. Released pickles have this class and its attributes."""

    _places: Any = None  # a subset, in released pickles only

    def __init__(self, dataset: Any, index: Index, wanted: ImageFilter | None = None) -> None:
        """`dataset` is anything with a `parse_data_info`."""
        self._dataset, self._index, self._wanted = dataset, index, wanted

    @cached_property
    def _passing(self) -> Sequence[int]:
        return self._index.distinct_images if self._wanted is None else self._wanted.rows(self._index)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_passing"}

    def __len__(self) -> int:
        return len(self._passing if self._places is None else self._places)

    def __getitem__(self, place: int) -> Record:
        return self.parse(self._passing[place if self._places is None else self._places[place]])

    def parse(self, row: int) -> Record:
        block, first = self._index.store.locate(row)
        last = block.holder(first)
        image, annotations, _ = block.read(last)
        image["img_id"] = image["id"] if last == first else block.image_id(first)
        record = self._dataset.parse_data_info({"raw_ann_info": annotations, "raw_img_info": image})
        for key in record.keys() & {"text", "caption_prompt"}:  # the parser's own objects, which a pipeline may edit
            record[key] = deepcopy(record[key])
        return record


def obstacle(dataset: Any, index: Index) -> str | None:
    """Why parsing at each read would differ from parsing once, as mmdet does."""
    if getattr(dataset.parse_data_info, "__globals__", {}).get("__name__") != "mmdet.datasets.coco":
        return "it has its own parse_data_info"
    if getattr(dataset, "caption_prompt", None) and not dataset.serialize_data:
        return "its records share one caption_prompt"
    if rewrites_ids(dataset.COCOAPI.createIndex.__module__, index.store):
        return "faster-coco-eval turns its image ids into integers"
    if not index.ids_are_unique:
        return "the file repeats annotation ids"
    return None


def load(dataset: Any, coco: Any, index: Index) -> SharedList:
    """In place of `load_data_list`, if there is no `obstacle`. `coco` is the COCO object of the same store."""
    if "categories" not in coco.dataset:
        raise RecordError(f'{dataset.ann_file}: there is no "categories" list, so there are no classes. Add one.')
    dataset.cat_ids = coco.getCatIds(catNms=dataset.metainfo["classes"])
    dataset.cat2label = {category: label for label, category in enumerate(dataset.cat_ids)}
    dataset.cat_img_map = coco.catToImgs
    # A copy, since a later change to the dataset must not reach records that mmdet would have parsed by now.
    settings = SimpleNamespace(**deepcopy({name: getattr(dataset, name, None) for name in _SETTINGS}))
    records = DataList(SimpleNamespace(parse_data_info=partial(dataset.parse_data_info.__func__, settings)), index)
    _parse_odd_records(records, dataset.ann_file)
    return SharedList.over(records)


def filtered(dataset: Any, is_as_loaded: bool) -> SharedList:
    """In place of `filter_data`. If nothing has run since `load`, the index can tell which images pass."""
    records = dataset.data_list
    if dataset.test_mode or dataset.filter_cfg is None or not records:
        return records
    categories = tuple(dataset.cat_ids) if dataset.filter_cfg.get("filter_empty_gt", False) else None
    min_size = dataset.filter_cfg.get("min_size", 0)
    if is_as_loaded:
        whole = records.origin()[0]
        return SharedList.over(DataList(whole._dataset, whole._index, ImageFilter(categories, min_size)))
    labelled = {image for category in categories or () for image in dataset.cat_img_map[category]}

    def passes(record: Record) -> bool:
        is_labelled = categories is None or record["img_id"] in labelled
        return is_labelled and min(record["width"], record["height"]) >= min_size

    return records.take([place for place, record in enumerate(records) if passes(record)])


def subset(records: Any, indices: Sequence[int] | int) -> Any:
    """The first `indices`, or the last if it is negative, or those at the given places."""
    places = range(len(records))
    if isinstance(indices, int):
        return records.take(places[:indices] if indices >= 0 else places[indices:])
    if not isinstance(indices, Sequence):
        raise TypeError(f"indices must be an int or a sequence of them, not {type(indices)}")
    return records.take([places[index] for index in indices])


def _parse_odd_records(records: DataList, file: str) -> None:
    """Raise now, as mmdet does, for a record that would fail in the middle of an epoch."""
    for block in records._index.store.scan():
        images, annotations = block.records, block.annotations
        odd = traits.ODD_BOX(block) | traits.WITHOUT_BOX(block) | np.isnan(annotations["area"])
        odd = (block.sums(odd) > 0) | traits.IMAGE_WITHOUT_FILE_NAME(block)
        odd |= (images["width"] < 0) | (images["height"] < 0)
        for row in np.flatnonzero(odd & block.is_live()).tolist():
            try:
                records.parse(images.start + row)
            except (KeyError, TypeError, ValueError) as error:
                if error.args == ("img",):  # data_prefix lacks it, which is no fault of the record
                    raise
                raise RecordError(
                    f"{file}: mmdet cannot parse images[{images['position'][row]}] "
                    f"(id {shown(block.image(row)['id'])}) or its annotations: {error!r}. An image needs a string as "
                    "file_name and numbers as width and height. An annotation needs a number as area and four as bbox."
                ) from error
    if len(records):
        records[0]  # raises if the settings are at fault


def refuse_repeated_ids(store: Store, file: str) -> None:
    keys = np.concatenate([id_keys(block)[block.is_live()[block.owners()]] for block in store.scan()])
    distinct, counts = np.unique(keys, return_counts=True)
    if len(repeated := distinct[counts > 1]):
        tally = store.tally("annotations", "id", lambda block: np.isin(id_keys(block), repeated))
        raise RecordError(f"{file}: annotation ids are not unique: {tally}. Give each annotation its own id.")
