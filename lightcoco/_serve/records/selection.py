"""Which rows of a store a dataset serves, answered from the index and kept as a mapped array."""

from __future__ import annotations

from typing import NamedTuple, Sequence, Union

import numpy as np

from lightcoco._serve.records.formats import Format
from lightcoco._store.block import Block
from lightcoco._store.orders import filtered, view_name
from lightcoco._store.reader import Store


class Filter(NamedTuple):
    any_annotation: bool = False
    any_non_crowd: bool = False
    min_keypoints: int = 0


# A range picks places in the sequence so far, as a slice does.
Step = Union[Filter, range]


def sliced(steps: tuple[Step, ...], places: range) -> tuple[Step, ...]:
    """A slice of a slice is one step, so that a pickle stays small."""
    if steps and isinstance(steps[-1], range):
        return (*steps[:-1], steps[-1][_as_slice(places)])
    return (*steps, places)


def select(store: Store, format: Format, steps: tuple[Step, ...]) -> Sequence[int]:
    if not steps:
        return format.images(store)
    step = steps[-1]
    if isinstance(step, range):
        return select(store, format, steps[:-1])[_as_slice(step)]
    name = f"view-{view_name(format.selection_key(), steps)}"
    return filtered(store, name, lambda: select(store, format, steps[:-1]), lambda block: _passes(block, format, step))


def _passes(block: Block, format: Format, wanted: Filter) -> np.ndarray:
    served = format.served(block)
    passes = np.ones(block.records.count, bool)
    if wanted.any_annotation or wanted.any_non_crowd:
        passes &= block.sums(served & ~format.crowds(block) if wanted.any_non_crowd else served) > 0
    if wanted.min_keypoints:
        passes &= block.sums(format.keypoints(block) * served) >= wanted.min_keypoints
    return passes[block.holders()]


def _as_slice(places: range) -> slice:
    if not places:
        return slice(0, 0)
    return slice(places.start, places.stop if places.stop >= 0 else None, places.step)
