"""Lists and dicts that refuse an edit, since the next read of the store would not show it.

The lazy ones read a store's rows on demand. views.py says which rows, and what is read of them.
"""

from __future__ import annotations

import copy
import operator
import sys
from collections import defaultdict
from typing import Any, Dict, Iterator, List, Mapping, NoReturn, Sequence

import numpy as np

from lightcoco._coco.index import Index
from lightcoco._coco.keys import DictKeys
from lightcoco._containers import Keys, StandIn
from lightcoco._containers.sequences import adds_in_place
from lightcoco._store.orders import as_array

_ROWS_AT_ONCE = 1 << 14
_HOW_TO_EDIT_COCO = "To change a COCO object, first run: coco.dataset = copy.deepcopy(coco.dataset); coco.createIndex()"

# Evaluators mark the annotations in a list that they keep themselves, so for them no edit is lost.
_EVALUATORS = (".cocoeval", "faster_coco_eval.core.mask")
_MARKS = frozenset({"ignore", "_ignore", "segmentation", "rle", "boundary"})


def refuse(self: Any, *arguments: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "this is read from a lightcoco store, which would not keep the edit. "
        f"Edit a copy.deepcopy() of it. {self._how_to_edit}"
    )


class NoDictEdits:
    __slots__ = ()
    _how_to_edit = _HOW_TO_EDIT_COCO
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = refuse


class NoListEdits:
    __slots__ = ()
    _how_to_edit = _HOW_TO_EDIT_COCO
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse


class ReadOnlyDict(NoDictEdits, Dict[str, Any]):
    """Every kind of copy is a plain dict."""

    __slots__ = ()

    def __setitem__(self, key: str, value: Any) -> None:  # type: ignore[override]
        if key not in _MARKS or not sys._getframe(1).f_globals.get("__name__", "").endswith(_EVALUATORS):
            refuse(self)
        dict.__setitem__(self, key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ReadOnlyList(NoListEdits, List[Any]):
    """Every kind of copy is a plain list."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def plain_dict(record: Any) -> Any:
    return dict(record) if isinstance(record, ReadOnlyDict) else record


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
        return list(map(plain_dict, self))


class LazyDict(View, NoDictEdits, Mapping[Any, Any]):
    _keys_class: type[DictKeys]

    @property
    def _keys(self) -> DictKeys:
        return self._keys_class(self._index)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Any]:
        for rows in _pieces(self._keys.rows()):
            yield from self._keys.read(rows)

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
