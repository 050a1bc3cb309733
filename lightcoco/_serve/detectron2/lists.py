"""The list that stands in for a loader's, and when a store's index can answer for it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lightcoco._containers import FreshList, SharedList
from lightcoco._containers.slots import Slots
from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.records.detection import FrameworkFormat
from lightcoco._store.orders import as_array


class StoreList(SharedList):
    """Keeps edits, as a list does. It also has the `path`, `class_names` and `arrays` of the dataset below it."""

    __slots__ = ()

    @property
    def path(self) -> Any:
        return self._dataset().path

    @property
    def class_names(self) -> list[str]:
        return self._dataset().class_names

    def arrays(self, index: int) -> dict[str, np.ndarray]:
        for dataset, _, (place,) in self.take([index]).origins():
            return dataset.arrays(place)
        raise ValueError(f"record {index} has been edited or put in, so no store describes it")

    def _dataset(self) -> LightCocoDataset:
        return self._slots.tables[0].source.items


class _Holding(SharedList):
    """Holds each record that is read. A FreshList of it makes the others anew at each read."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        self[index] = record = super().__getitem__(index)
        return record


def over(dataset: Any) -> SharedList:
    """A list that keeps edits. It can let go of a record only if reading that again gives the same one."""
    if isinstance(dataset, LightCocoDataset) and dataset._is_as_stored:
        return StoreList.over(dataset)
    # The inner list has each record at one fixed place, however the outer one is shuffled, sliced or copied.
    places = range(len(dataset))
    return SharedList.of(Slots([_Holding.of(Slots([dataset], places))], places))


class Stored(NamedTuple):
    """Records of one list that are as `dataset` builds them, so that its store's index describes them."""

    dataset: Any
    places: np.ndarray  # in the list
    rows: np.ndarray  # in the store, each once


class Origins:
    """A list's records, as those that an index describes and the others, which have to be read."""

    def __init__(self, records: Any) -> None:
        self.count = len(records)
        self.stored: list[Stored] = []
        is_other = np.ones(len(records), bool)
        for source, places, indices in records.origins() if isinstance(records, SharedList) else ():
            if isinstance(source, LightCocoDataset) and isinstance(source._format, FrameworkFormat):
                indices, firsts = np.unique(indices, return_index=True)
                self.stored.append(Stored(source, places[firsts], as_array(source._rows)[indices]))
                is_other[places[firsts]] = False
        self.other_places = np.flatnonzero(is_other)
        self.others = readable(records.take(self.other_places) if self.stored else records)


def readable(records: Any) -> Any:
    """The same records for one pass that edits nothing, which spares a stand-in from looking for edits."""
    if isinstance(records, SharedList):
        try:
            return FreshList(records)
        except Exception:  # an edit has put in what does not pickle
            pass
    return records
