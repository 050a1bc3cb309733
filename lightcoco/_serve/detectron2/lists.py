"""The list that stands in for a loader's, and when a store's index can answer for it."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np

from lightcoco._containers import FreshList, SharedList
from lightcoco._containers.slots import Slots
from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.records.detection import FrameworkFormat
from lightcoco._store.block import Block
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
            indices, firsts = np.unique(indices, return_index=True)
            for stored in _described_in(source, places[firsts], indices):
                self.stored.append(stored)
                is_other[stored.places] = False
        self.other_places = np.flatnonzero(is_other)
        self.others = readable(records.take(self.other_places) if self.stored else records)

    def image_ids(self) -> list[Any]:
        ids = dict(zip(self.other_places.tolist(), (record["image_id"] for record in self.others)))
        for dataset, places, rows in self.stored:
            ids.update(zip(places.tolist(), dataset._store.gather("images", Block.image_ids, rows)))
        return [ids[place] for place in range(self.count)]


def _described_in(source: Any, places: np.ndarray, indices: np.ndarray) -> Iterator[Stored]:
    """Among a list's `places`, which hold these items of `source`."""
    if isinstance(source, LightCocoDataset):
        if isinstance(source._format, FrameworkFormat):
            yield Stored(source, places, as_array(source._rows)[indices])
        return
    for inner in getattr(source, "stored", ()):  # as WithProposals has
        _, ours, theirs = np.intersect1d(indices, inner.places, assume_unique=True, return_indices=True)
        yield Stored(inner.dataset, places[ours], inner.rows[theirs])


def readable(records: Any) -> Any:
    """The same records for one pass that edits nothing, which spares a stand-in from looking for edits."""
    if isinstance(records, SharedList):
        try:
            return FreshList(records)
        except Exception:  # an edit has put in what does not pickle
            pass
    return records
