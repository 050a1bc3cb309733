"""Reading all of a stand-in's records into memory, if there is room."""

from __future__ import annotations

from typing import Any

from lightcoco._move import room
from lightcoco._move.result.survey import chunks_of, sample_of, weight

_CHECKED_EVERY = 64  # chunks


def all_if_they_fit(records: Any) -> list[Any]:
    """Or none. Other ranks and workers may be doing the same, so the free memory is watched on the way."""
    free, sample = room.free_memory(), sample_of(records)
    if weight(sample) * len(records) / len(sample) > free / 4:
        return []
    held: list[Any] = []
    for index, chunk in enumerate(chunks_of(records)):
        held += chunk
        if index % _CHECKED_EVERY == 0 and room.free_memory() < free / 2:
            return []
    return held
