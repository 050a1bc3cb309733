"""The list that stands in for a loader's, and when a store's index can answer for it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lightcoco._containers import FreshList, SharedList
from lightcoco._containers.slots import Slots
from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.records.detection import FrameworkFormat
from lightcoco._store.orders import as_array

InPlaceOfList = LightCocoDataset  # its name in pickles from lightcoco 0.1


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
        dataset, place = self._below(index)
        return dataset.arrays(place)

    def _dataset(self) -> LightCocoDataset:
        return self._slots.tables[0].source.items

    def _below(self, index: int) -> tuple[LightCocoDataset, int]:
        origin = self.take([index]).origin()
        if origin is None:
            raise ValueError(f"record {index} has been edited or put in, so no store describes it")
        return origin[0], int(origin[1][0])


class _Holding(SharedList):
    """Holds each record that is read. A FreshList of it makes the others anew at each read."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        self[index] = record = super().__getitem__(index)
        return record


def over(dataset: Any, is_repeatable: bool) -> SharedList:
    """A list that keeps edits. It can let go of a record only if reading that again gives the same one."""
    if is_repeatable:
        return StoreList.over(dataset)
    # The inner list has each record at one fixed place, however the outer one is shuffled, sliced or copied.
    places = range(len(dataset))
    return SharedList.of(Slots([_Holding.of(Slots([dataset], places))], places))


class Part(NamedTuple):
    records: Any  # a list, or a SharedList
    twin: LightCocoDataset | None  # one with the same annotations, whose index can answer


def joined(parts: list[Part]) -> SharedList:
    records = SharedList.joined(part.records for part in parts)
    records._joined_from = [(len(part.records), part.twin) for part in parts]
    return records


def parts_of(records: Any) -> list[Part]:
    """The same records, in the pieces that they were joined from."""
    if isinstance(records, LightCocoDataset):
        records = over(records, records._is_as_stored)
    if not isinstance(records, SharedList):
        return [Part(records, None)]
    # The script may have changed the list since it was joined, so these are only guesses.
    guesses = getattr(records, "_joined_from", ())
    if not guesses or sum(length for length, _ in guesses) != len(records):
        return [Part(records, _twin(records, None))]
    parts, start = [], 0
    for length, guess in guesses:
        piece = records.take(range(start, start + length))
        parts.append(Part(piece, _twin(piece, guess)))
        start += length
    return parts


def _twin(records: SharedList, guess: LightCocoDataset | None) -> LightCocoDataset | None:
    """A dataset with just these records, whose index so describes them: the one that they come from, or `guess`."""
    source, numbers = records.origin() or (None, None)
    if not isinstance(source, LightCocoDataset):
        return None
    guess = source if guess is None else guess
    is_same = guess._format is source._format and np.array_equal(as_array(source._rows)[numbers], as_array(guess._rows))
    return guess if is_same and isinstance(source._format, FrameworkFormat) else None


def readable(records: Any) -> Any:
    """The same records for one pass that edits nothing, which spares a stand-in from looking for edits."""
    if isinstance(records, SharedList):
        try:
            return FreshList(records)
        except Exception:  # an edit has put in what does not pickle
            pass
    return records
