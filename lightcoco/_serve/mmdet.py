"""The steps of mmdet's `CocoDataset.full_init`, on a list that parses an image's annotations when they are read.

Loading and filtering are here. `_containers/frameworks.py` has the subsets and the serialising, for any stand-in.
"""

from __future__ import annotations

import logging
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np

from lightcoco._base import log
from lightcoco._base.errors import RecordError, shown
from lightcoco._base.lazy import cached_property
from lightcoco._base.patching import replaced
from lightcoco._containers import SharedList
from lightcoco._serve.refusals import repeats_ids, rewrites_ids
from lightcoco._store import orders, traits
from lightcoco._store.block import Block, Record
from lightcoco._store.ids import keys_of_ids
from lightcoco._store.reader import Store

# All that mmdet's `parse_data_info` reads from its dataset.
_SETTINGS = ("data_prefix", "seg_map_suffix", "return_classes", "caption_prompt", "metainfo", "cat_ids", "cat2label")


class ImageFilter(NamedTuple):
    categories: tuple[Any, ...] | None  # an image needs an annotation of one of them
    min_size: float

    def passes(self, block: Block) -> np.ndarray:
        records = block.records
        sizes = np.minimum(records["width"], records["height"]).astype(np.float64)
        passes = sizes >= self.min_size
        for row in np.flatnonzero((sizes < 0) & block.is_live()).tolist():
            image = block.image(row)
            passes[row] = min(image["width"], image["height"]) >= self.min_size
        if self.categories is not None:
            passes &= block.sums(np.isin(block.category_keys(), keys_of_ids(self.categories))) > 0
        return passes[block.holders()]


class DataList:
    """The records of a store's images, or of those that pass a filter, each parsed afresh."""

    def __init__(self, parser: Callable[[Record], Record], store: Store, wanted: ImageFilter | None = None) -> None:
        self.parser, self.store, self._wanted = parser, store, wanted

    def __reduce__(self) -> tuple[Any, ...]:
        return DataList, (self.parser, self.store, self._wanted)

    @cached_property
    def _rows(self) -> Sequence[int]:
        images = partial(orders.distinct_images, self.store)
        if self._wanted is None:
            return images()
        return orders.filtered(self.store, f"images-{orders.view_name(self._wanted)}", images, self._wanted.passes)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: int) -> Record:
        return self.parse(self._rows[place])

    def parse(self, row: int) -> Record:
        block, first = self.store.locate(row)
        last = block.holder(first)
        image, annotations, _ = block.read(last)
        image["img_id"] = image["id"] if last == first else block.image_id(first)
        record = self.parser({"raw_ann_info": annotations, "raw_img_info": image})
        for key in record.keys() & {"text", "caption_prompt"}:  # the parser's own objects, which a pipeline may edit
            record[key] = deepcopy(record[key])
        return record


def obstacle(dataset: Any, store: Store) -> str | None:
    """Why parsing at each read would differ from parsing once, as mmdet does."""
    if getattr(dataset.parse_data_info, "__globals__", {}).get("__name__") != "mmdet.datasets.coco":
        return "it has its own parse_data_info"
    if getattr(dataset, "caption_prompt", None) and not dataset.serialize_data:
        return "its records share one caption_prompt"
    if rewrites_ids(dataset.COCOAPI.createIndex.__module__, store):
        return "faster-coco-eval turns its image ids into integers"
    if repeats_ids(store):
        return "the file repeats annotation ids"
    return None


def load(dataset: Any, coco: Any, store: Store) -> SharedList:
    """In place of `load_data_list`, if there is no `obstacle`. `coco` is the COCO object of the same store."""
    if "categories" not in coco.dataset:
        raise RecordError(f'{dataset.ann_file}: there is no "categories" list, so there are no classes. Add one.')
    dataset.cat_ids = coco.getCatIds(catNms=dataset.metainfo["classes"])
    dataset.cat2label = {category: label for label, category in enumerate(dataset.cat_ids)}
    dataset.cat_img_map = coco.catToImgs
    # A copy, since a later change to the dataset must not reach records that mmdet would have parsed by now.
    settings = SimpleNamespace(**deepcopy({name: getattr(dataset, name, None) for name in _SETTINGS}))
    records = DataList(partial(dataset.parse_data_info.__func__, settings), store)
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
        whole, _, _ = next(records.origins())
        return SharedList.over(DataList(whole.parser, whole.store, ImageFilter(categories, min_size)))
    labelled = {image for category in categories or () for image in dataset.cat_img_map[category]}

    def passes(record: Record) -> bool:
        is_labelled = categories is None or record["img_id"] in labelled
        return is_labelled and min(record["width"], record["height"]) >= min_size

    return records.take([place for place, record in enumerate(records) if passes(record)])


def init_from_store(dataset: Any, store: Store, full_init: Callable[[], Any]) -> bool:
    """Run the `full_init` of mmdet's own class with those two steps. False if it has to load the file instead."""
    if reason := obstacle(dataset, store):
        name = type(dataset).__name__
        log.once(f"{name} parses all of {dataset.ann_file!r} at the start, since {reason}", logging.INFO)
        return False
    try:
        records = load(dataset, dataset.COCOAPI(dataset.ann_file), store)
    except RecordError:  # mmdet will raise its own
        return False

    def filter_data() -> Any:
        return filtered(dataset, is_as_loaded=True) or []  # on which mmengine raises, as it would have

    with replaced(dataset, "load_data_list", lambda _: lambda: records):  # noqa: SIM117
        with replaced(dataset, "filter_data", lambda _: filter_data):
            full_init()
    return True


def _parse_odd_records(records: DataList, file: str) -> None:
    """Raise now, as mmdet does, for a record that would fail in the middle of an epoch."""
    for block in records.store.scan():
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
    """As in mmdet, only the annotations of listed images count."""

    def keys_of(block: Block) -> np.ndarray:
        return block.id_keys("annotations")[0]

    keys = np.concatenate([keys_of(block)[block.is_live()[block.owners()]] for block in store.scan()])
    distinct, counts = np.unique(keys, return_counts=True)
    if len(repeated := distinct[counts > 1]):
        tally = store.tally("annotations", "id", lambda block: np.isin(keys_of(block), repeated))
        raise RecordError(f"{file}: annotation ids are not unique: {tally}. Give each annotation its own id.")
