"""A script that searches a whole list for each class or each sample would spend its time decoding the same records.

So those records are held. That changes nothing but time and memory, of which a plain load would have taken more.
"""

from __future__ import annotations

import logging
import time
import weakref
from dataclasses import dataclass, field
from typing import Any

from lightcoco._base import log
from lightcoco._containers import Keeper, sequences
from lightcoco._move import room
from lightcoco._move.result import survey  # which may be what is importing the containers when `install` runs

_PASSES = 10  # more than a dataset's constructor makes
_SECONDS_A_RECORD = 50e-6  # a slower loop does other work, such as training, so holding would gain little
_CHECKED_EVERY = 64  # chunks


@dataclass
class _Scans:
    time: float = 0.0
    recent: float = 0.0  # how many records have been read lately. It drains while the process does other work
    settled: int = 0  # the length of the longest list that has been held or found too large
    held: list[Any] = field(default_factory=list)


_scans: weakref.WeakKeyDictionary[Keeper, _Scans] = weakref.WeakKeyDictionary()


def install() -> None:
    sequences.SCAN_WATCHERS.append(_note_scan)


def _note_scan(records: Any, count: int) -> None:
    """A loop has read `count` more items of this stand-in."""
    keeper = next((table for table in records._slots.tables if type(table) is Keeper), None)
    if keeper is None or len(records) <= (scans := _scans.setdefault(keeper, _Scans())).settled:
        return
    before, scans.time = scans.time, time.process_time()
    scans.recent = max(0, scans.recent - abs(scans.time - before) / _SECONDS_A_RECORD) + count
    if scans.recent < _PASSES * len(records):
        return
    scans.settled = len(records)
    if held := _all_if_they_fit(records):
        scans.held, outcome = held, "so they are now held in memory"
    else:
        outcome = "which is slow, and they are too large to hold. Have it build an index in one pass"
    log.once(f"the script goes through a list of {len(records):,} records again and again, {outcome}", logging.INFO)


def _all_if_they_fit(records: Any) -> list[Any]:
    """Or none. Other ranks and workers may be doing the same, so the free memory is watched on the way."""
    free, sample = room.free_memory(), survey.sample_of(records)
    if survey.weight(sample) * len(records) / len(sample) > free / 4:
        return []
    held: list[Any] = []
    for index, chunk in enumerate(survey.chunks_of(records)):
        held += chunk
        if index % _CHECKED_EVERY == 0 and room.free_memory() < free / 2:
            return []
    return held
