"""Arrays of integers that follow from a store. One process computes them, and all map them."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np

from lightcoco._base.lazy import cached_property
from lightcoco._containers.graph import Opaque
from lightcoco._store.reader import Store

_LISTED = -1  # in place of the first number of a range


class Recipe(Opaque):
    """It never changes, and pickles as the arguments that it was made from."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


class Derived(Recipe):
    """What `compute(store, *details)` yields. Give the function a new name when the meaning of an array changes."""

    def __init__(self, store: Store, compute: Callable[..., Iterable[np.ndarray]], *details: str | int) -> None:
        super().__init__(store, compute, *details)

    @cached_property
    def arrays(self) -> list[Sequence[int]]:
        store, compute, *details = self._arguments
        name = "-".join([compute.__name__.strip("_"), *map(str, details)])
        rest = store.cache.array(name, lambda: _framed(compute(store, *details))).data
        arrays: list[Sequence[int]] = []
        while rest:
            count, first = rest[:2]
            arrays.append(rest[2 : 2 + count] if first == _LISTED else range(first, first + count))
            rest = rest[2 + count * (first == _LISTED) :]
        return arrays

    def parts(self) -> list[Part]:
        return [Part(self, place) for place in range(len(self.arrays))]


class Part(Recipe):
    """One of the arrays, as the codes of a Slots."""

    def numbers(self) -> Sequence[int]:
        whole, place = self._arguments
        return whole.arrays[place]


def _framed(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Many files number their records 1, 2, 3. Such an array takes no room, and is searched in one step."""
    for array in arrays:
        is_range = (
            len(array) and array[0] >= 0 and array[-1] - array[0] == len(array) - 1 and (np.diff(array) == 1).all()
        )
        yield np.array([len(array), array[0] if is_range else _LISTED])
        if not is_range:
            yield array
