"""Counting the records that have a fault, and keeping the first of them."""

from __future__ import annotations

from typing import Iterable

from lightcoco._store.block import Record
from lightcoco._store.findings import EXAMPLES, example


class Tally:
    def __init__(self) -> None:
        self.count = 0
        self.firsts: list[tuple[int, str]] = []

    def note(self, table: str, position: int, record: Record, field: str, remark: str = "") -> None:
        """Records may come in any order: the examples are the first in the file."""
        self.count += 1
        if len(self.firsts) < EXAMPLES or position < self.firsts[-1][0]:
            text = example(table, position, record, field) + (remark and f": {remark}")
            self.firsts = sorted([*self.firsts, (position, text)])[:EXAMPLES]


def total(tallies: Iterable[Tally]) -> tuple[int, list[str]]:
    count, firsts = 0, []
    for tally in tallies:
        count += tally.count
        firsts += tally.firsts
    return count, [text for _, text in sorted(firsts)[:EXAMPLES]]
