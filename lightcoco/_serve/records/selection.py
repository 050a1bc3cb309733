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


def then(steps: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    """Append a step, merged with the last if it is of the same kind, so that a pickle stays small."""
    last = steps[-1] if steps else None
    if isinstance(step, range) and isinstance(last, range):
        return (*steps[:-1], last[_as_slice(step)])
    if isinstance(step, Filter) and isinstance(last, Filter):
        return (*steps[:-1], Filter(*map(max, last, step)))  # type: ignore[arg-type]
    return steps if step == Filter() else (*steps, step)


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
