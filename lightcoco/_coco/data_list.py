"""mmdet's `data_list`, parsed on demand, and the checks that stand in for parsing all of it at the start."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from lightcoco._base.errors import RecordError, shown
from lightcoco._base.lazy import cached_property
from lightcoco._coco.image_filter import ImageFilter
from lightcoco._coco.index import id_keys
from lightcoco._coco.readonly import LazyList, ReadOnlyDict
from lightcoco._store import traits
from lightcoco._store.block import Record
from lightcoco._store.orders import as_array


class _DataInfo(ReadOnlyDict):
    __slots__ = ()
    _how_to_edit = "To change the dataset, first run: dataset.data_list = copy.deepcopy(dataset.data_list)"


class DataList(LazyList):
    """The images of a `lightcoco.mmdet.CocoDataset` that pass a filter, or the chosen places among them."""

    _how_to_edit = _DataInfo._how_to_edit

    def __init__(self, dataset: Any, wanted: ImageFilter | None, places: Any) -> None:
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
        twin = object.__new__(DataList)
        vars(twin).update(vars(self), _dataset=memo[id(self._dataset)])
        return twin

    @property
    def is_whole(self) -> bool:
        return self._wanted is None and self._places is None

    def _rows(self) -> Any:
        return range(len(self._passing)) if self._places is None else self._places

    def _read(self, rows: np.ndarray) -> list[Any]:
        return [_DataInfo(self._dataset._parse(self._passing[place])) for place in rows.tolist()]

    def parse(self, place: int) -> Record:
        return self._dataset._parse(self._passing[self._rows()[place]])

    def subset(self, indices: Sequence[int] | int) -> DataList:
        """The first `indices`, or the last if it is negative, or those at the given places."""
        places = self._rows()
        if isinstance(indices, int):
            places = places[:indices] if indices >= 0 else places[indices:]
        else:
            places = as_array(places)[np.array(indices, np.int64)]
        return DataList(self._dataset, self._wanted, places)


def parse_odd_records(dataset: Any) -> None:
    """Raise now, as mmdet does, for a record that would fail in the middle of an epoch."""
    for block in dataset._index.store.scan():
        records, annotations = block.records, block.annotations
        odd = block.sums(traits.ODD_BOX(block) | traits.WITHOUT_BOX(block) | np.isnan(annotations["area"])) > 0
        odd |= traits.IMAGE_WITHOUT_FILE_NAME(block) | (records["width"] < 0) | (records["height"] < 0)
        for row in np.flatnonzero(odd & block.is_live()).tolist():
            try:
                dataset._parse(records.start + row)
            except (KeyError, TypeError, ValueError) as error:
                if error.args == ("img",):  # data_prefix lacks it, which is no fault of the record
                    raise
                raise RecordError(
                    f"{dataset.ann_file}: mmdet cannot parse images[{records['position'][row]}] "
                    f"(id {shown(block.image(row)['id'])}) or its annotations: {error!r}. An image needs a string as "
                    "file_name and numbers as width and height. An annotation needs a number as area and four as bbox."
                ) from error


def refuse_repeated_ids(dataset: Any) -> None:
    store = dataset._index.store
    keys = np.concatenate([id_keys(block)[block.is_live()[block.owners()]] for block in store.scan()])
    distinct, counts = np.unique(keys, return_counts=True)
    if len(repeated := distinct[counts > 1]):
        tally = store.tally("annotations", "id", lambda block: np.isin(id_keys(block), repeated))
        raise RecordError(
            f"{dataset.ann_file}: annotation ids are not unique: {tally}. Give each annotation its own id."
        )
