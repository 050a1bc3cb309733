"""Uniting the top-level values of several files."""

from __future__ import annotations

import json
from typing import Any

from lightcoco._base.errors import SourceError, shown
from lightcoco._convert import limits
from lightcoco._store.findings import EXAMPLES


class Members:
    """The top-level values other than the tables. Lists are united; of anything else the first is kept."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.dropped = 0
        self.examples: list[str] = []
        self._seen: set[tuple[str, str]] = set()
        self._names: dict[str, Any] = {}
        self._size = 0

    def add(self, members: dict[str, Any], file: str) -> None:
        for key, value in members.items():
            if key not in self.values:
                self.values[key], self.origins[key] = [] if isinstance(value, list) else value, file
            if isinstance(value, list) and isinstance(self.values[key], list):
                self._unite(key, value, file)
            elif json.dumps(value) != json.dumps(self.values[key]):
                self.dropped += 1
                self.examples = [*self.examples, f"{shown(key)} of {file}"][:EXAMPLES]
        if self._size > limits.RECORD_BYTES or len(self.values) > limits.TOP_LEVEL_KEYS:
            raise SourceError(f"{file}: the files' other top-level values are past the limits together. Remove some.")

    def absorb(self, other: Members) -> None:
        for key, value in other.values.items():
            self.add({key: value}, other.origins[key])
        self.dropped += other.dropped
        self.examples = [*self.examples, *other.examples][:EXAMPLES]

    def _unite(self, key: str, items: list[Any], file: str) -> None:
        for item in items:
            text = json.dumps(item, sort_keys=True)
            if (key, text) in self._seen:
                continue
            if key == "categories" and isinstance(item, dict):
                id, name = item.get("id"), item.get("name")
                if (earlier := self._names.setdefault(repr(id), name)) != name:
                    raise SourceError(
                        f"{file}: category {shown(id)} is {shown(name)} here and {shown(earlier)} in an earlier file. "
                        "Use `lightcoco merge`, which matches categories by name."
                    )
            self._seen.add((key, text))
            self._size += len(text)
            self.values[key].append(item)
