"""Joining the top-level values of several files, for `--combine` and `merge`."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any


class JoinedMembers:
    """A list gains the items that no earlier file's has. Of any other value, the first is kept."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.size = 0  # of the lists' JSON
        self._seen: dict[str, set[str]] = defaultdict(set)

    def add(self, members: dict[str, Any]) -> dict[str, Any]:
        """Returns those of the values that lost to an earlier file's."""
        displaced = {}
        for key, value in members.items():
            kept = self.values.setdefault(key, [] if isinstance(value, list) else value)
            if isinstance(value, list) and isinstance(kept, list):
                fresh = [(text, item) for item in value if (text := canonical(item)) not in self._seen[key]]
                for text, item in fresh:
                    self._seen[key].add(text)
                    self.size += len(text)
                    kept.append(item)
            elif value is not kept and canonical(value) != canonical(kept):
                displaced[key] = value
        return displaced


def canonical(value: Any) -> str:
    """Equal for equal values, whatever the order of their keys."""
    return json.dumps(value, sort_keys=True)
