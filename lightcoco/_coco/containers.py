"""Read-only lists and dicts over a store's rows. views.py says which rows, and what is read of them."""

from __future__ import annotations

import copy
import operator
import sys
from collections import defaultdict
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from lightcoco._coco.index import Index
from lightcoco._coco.readonly import NoDictEdits, NoListEdits, editable
from lightcoco._containers import Keys, StandIn
from lightcoco._containers.sequences import adds_in_place
from lightcoco._store.orders import as_array

_ROWS_AT_ONCE = 1 << 14


def _pieces(rows: Sequence[int]) -> Iterator[np.ndarray]:
    """Small at first, so that taking one item is cheap."""
    low, size = 0, 16
    while low < len(rows):
        yield as_array(rows[low : low + size])
        low, size = low + size, min(size * 4, _ROWS_AT_ONCE)


class View(StandIn):
    def __init__(self, index: Index) -> None:
        self._index = index

    def _real(self) -> Any:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<lightcoco {type(self).__name__} of {self._index.store.path}>"


class LazyList(View, NoListEdits, Sequence[Any]):
    def _rows(self) -> Sequence[int]:
        raise NotImplementedError

    def _read(self, rows: np.ndarray) -> list[Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._rows())

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [item for rows in _pieces(self._rows()[place]) for item in self._read(rows)]
        return self._read(np.array([self._rows()[operator.index(place)]]))[0]

    def __iter__(self) -> Iterator[Any]:
        for rows in _pieces(self._rows()):
            yield from self._read(rows)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (list, LazyList)):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __add__(self, other: list[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: list[Any]) -> list[Any]:
        return NotImplemented if adds_in_place(sys._getframe(1)) else [*other, *self]

    def copy(self) -> list[Any]:
        return list(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # Each item has just been parsed, so nothing below it is shared.
        return list(map(editable, self))


class LazyDict(View, NoDictEdits, Mapping[Any, Any]):
    _key_field = "id"

    def _rows(self) -> Sequence[int]:
        """The record in which each key first occurs."""
        raise NotImplementedError

    def _keys(self, rows: np.ndarray) -> list[Any]:
        return self._index.values(self._key_field, rows)

    def __len__(self) -> int:
        return len(self._rows())

    def __iter__(self) -> Iterator[Any]:
        for rows in _pieces(self._rows()):
            yield from self._keys(rows)

    def keys(self) -> Any:
        return Keys(self)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def copy(self) -> dict[Any, Any]:
        return dict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Any, Any]:
        return {key: dict(record) for key, record in self.items()}


class Groups(LazyDict):
    """A missing key gives an empty list, as in a defaultdict, but is not added."""

    def copy(self) -> dict[Any, Any]:
        return defaultdict(list, self)

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[Any, Any]:
        return defaultdict(list, {key: copy.deepcopy(group) for key, group in self.items()})
