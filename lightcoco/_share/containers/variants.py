"""Stand-ins for a large `defaultdict` and `OrderedDict`."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from typing import Any

from lightcoco._share.containers.disguise import disguise
from lightcoco._share.containers.mappings import SharedDict


class SharedDefaultDict(SharedDict):
    __class__ = disguise(defaultdict)

    def __init__(self, default_factory: Any = None, *pairs: Any, **named: Any) -> None:
        super().__init__(*pairs, **named)
        self.default_factory = default_factory

    def _missing(self, key: Any) -> Any:
        if self.default_factory is None:
            raise KeyError(key)
        return self._added.setdefault(key, self.default_factory())

    def __repr__(self) -> str:
        return f"defaultdict({self.default_factory!r}, {super().__repr__()})"


class SharedOrderedDict(SharedDict):
    __class__ = disguise(OrderedDict)

    def move_to_end(self, key: Any, last: bool = True) -> None:
        value = self.pop(key)
        others = [] if last else list(self.items())
        if others:
            self.clear()
        self.update([(key, value), *others])

    def popitem(self, last: bool = True) -> tuple[Any, Any]:
        if last or not self:
            return super().popitem()
        key = next(iter(self))
        return key, self.pop(key)

    def __eq__(self, other: Any) -> Any:
        is_equal = super().__eq__(other)
        return is_equal and list(self) == list(other) if isinstance(other, OrderedDict) else is_equal

    def __repr__(self) -> str:
        return repr(OrderedDict(self.items()))
