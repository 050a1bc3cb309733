"""Where a keeper's records come from."""

from __future__ import annotations

from typing import Any

from lightcoco._share.containers import codec, graph


class Source:
    """Numbered records, each read afresh. This one asks a sequence; a result's file is the other kind."""

    first_linked = 2**63  # records from this number on may link to other objects
    depth = graph.ANY_DEPTH  # no record has more levels of mutable parts below it

    def __init__(self, items: Any) -> None:
        self.items = items

    def __deepcopy__(self, memo: dict[int, Any]) -> Source:
        return self

    def __getitem__(self, number: int) -> Any:
        return self.items[number]

    def pickled(self, number: int) -> Any:
        return self.read(number)[1]

    def read(self, number: int) -> tuple[Any, bytes]:
        """The record, and its pickle."""
        item = self[number]
        return item, codec.dump_each([item])[0]
