"""Counting faults so that each record that has one can be found again."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import Any, Tuple

import numpy as np

from lightcoco._base.findings import Tally
from lightcoco._store.reader import Selector, Store


class Faults(Tally):
    """A tally with the position of every record in it, by the top-level key of its list."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: dict[str, array[int]] = defaultdict(lambda: array("q"))

    @classmethod
    def marked(cls, store: Store, table: str, field: str, select: Selector) -> Faults:
        faults = cls()
        faults.include(store.tally(table, field, select))
        for block in store.scan() if faults else ():
            positions = block.table(table)["position"][select(block)]
            faults.positions[store.key_of(table)].frombytes(positions.astype(np.int64).tobytes())
        return faults

    def note(self, table: str, position: int, record: dict[str, Any], field: str, remark: str = "") -> None:
        self.positions[table].append(position)
        super().note(table, position, record, field, remark)

    def include(self, other: Tally) -> None:
        vars(self).update(vars(self + other))
        for table, positions in other.positions.items() if isinstance(other, Faults) else ():
            self.positions[table] += positions


Found = Tuple[str, Tally]  # a kind, and the records that have it
