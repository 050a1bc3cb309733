"""A script that searches a whole list for each class or each sample would spend its time decoding the same records.

So those records are held. That changes nothing but time and memory, of which a plain load would have taken more.
"""

from __future__ import annotations

import logging
import time
import weakref
from types import ModuleType
from typing import Any

from lightcoco._base import log
from lightcoco._containers.keeper import Keeper

_PASSES = 10  # more than a dataset's constructor makes
_SECONDS_A_RECORD = 50e-6  # a slower loop does other work, such as training, so holding would gain little


class _Scans:
    """Of the records of one keeper."""

    def __init__(self) -> None:
        self.held: list[Any] = []
        self.settled = 0  # the length of the longest list that has been held or found too large
        self._recent, self._time = 0.0, time.process_time()

    def count(self, records: int) -> float:
        """How many have been read lately. The count drains while the process does other work."""
        before, self._time = self._time, time.process_time()
        self._recent = max(0, self._recent - abs(self._time - before) / _SECONDS_A_RECORD) + records
        return self._recent


_scans: weakref.WeakKeyDictionary[Keeper, _Scans] = weakref.WeakKeyDictionary()


def install(containers: ModuleType) -> None:
    containers.sequences.SCAN_WATCHERS.append(_watch)


def _watch(records: Any, count: int) -> None:
    keeper = next((table for table in records._slots.tables if type(table) is Keeper), None)
    if keeper is None:
        return
    scans = _scans.setdefault(keeper, _Scans())
    if len(records) <= scans.settled or scans.count(count) < _PASSES * len(records):
        return
    # Here, since _move may be what is importing the containers when `install` runs.
    from lightcoco._move.holding import all_if_they_fit

    scans.settled = len(records)
    what = f"the script goes through a list of {len(records):,} records again and again"
    if held := all_if_they_fit(records):
        scans.held = held
        log.once(f"{what}, so they are now held in memory", logging.INFO)
    else:
        log.once(
            f"{what}, which is slow, and they are too large to hold. Have it build an index in one pass", logging.INFO
        )
