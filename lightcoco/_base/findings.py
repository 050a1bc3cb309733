"""Counting what is wrong with a dataset, and keeping the first examples of it."""

from __future__ import annotations

from typing import Any, Iterable, List

import msgspec

from lightcoco._base.errors import shown

EXAMPLES = 3


class Finding(msgspec.Struct):
    """Something in the data that will harm training. Manifests hold these."""

    kind: str
    count: int
    examples: List[str]
    message: str

    def __str__(self) -> str:
        return f"{self.message} ({self.count:,}; first: {'; '.join(self.examples)})"


class Tally:
    """Faults may be counted in any order: the examples are those with the lowest positions."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.count = 0
        self._firsts: list[tuple[int, str]] = []
        for text in texts:
            self.add(self.count, text)

    def __bool__(self) -> bool:
        return self.count > 0

    def __str__(self) -> str:
        return f"{'; '.join(self.examples)} ({self.count:,} in all)"

    @property
    def examples(self) -> list[str]:
        return [text for _, text in self._firsts]

    def wants(self, position: int) -> bool:
        """Whether a fault at this position would be an example, and so is worth describing."""
        return len(self._firsts) < EXAMPLES or position < self._firsts[-1][0]

    def add(self, position: int, text: str) -> None:
        self.count += 1
        self._firsts = sorted([*self._firsts, (position, text)])[:EXAMPLES]

    def note(self, table: str, position: int, record: dict[str, Any], field: str, remark: str = "") -> None:
        """Count a record. As an example it reads `annotations[12].bbox = [] (id 7)`."""
        if not self.wants(position):
            self.count += 1
            return
        value = f"= {shown(record[field])}" if field in record else "is absent"
        owner = f" (id {shown(record['id'])})" if field != "id" and "id" in record else ""
        self.add(position, f"{table}[{position}].{field} {value}{owner}{remark and ': '}{remark}")

    def __add__(self, other: Tally) -> Tally:
        both = Tally()
        both.count, both._firsts = self.count + other.count, sorted(self._firsts + other._firsts)[:EXAMPLES]
        return both

    def finding(self, kind: str, message: str) -> Finding:
        return Finding(kind, self.count, self.examples, message)
