"""`COCO.dataset`, in which a large top-level value stays in the store until it is asked for."""

from __future__ import annotations

import marshal
from copy import deepcopy
from typing import Any, Dict, Iterator, MutableMapping

import xxhash

from lightcoco._coco.index import Index
from lightcoco._coco.views import AnnotationList, ImageList
from lightcoco._store.reader import Store

_LISTS = {"images": ImageList, "annotations": AnnotationList}
_LARGE = 16 << 10  # bytes of JSON


def document_of(index: Index) -> dict[str, Any]:
    """A plain dict unless it has a large value, since some libraries insist on one."""
    store = index.store

    def value(key: str) -> Any:
        if key in store.tables:
            return _LISTS[key](index)
        is_large = len(store.member_text(key)) >= _LARGE and key != "categories"  # `cats` holds those anyway
        return Unparsed(store, key) if is_large else store.member(key)

    members = {key: value(key) for key in store.member_keys}
    return Document(members) if Unparsed in map(type, members.values()) else members


class Unparsed:
    """Holds a value's place. C code that reads past a Document's methods finds this, and raises."""

    def __init__(self, store: Store, key: str) -> None:
        self.store, self.key = store, key

    def __repr__(self) -> str:
        return f"<lightcoco {self.key!r} of {self.store.path}>"


class Document(Dict[str, Any]):
    """Pickles without the large values that are as the store has them. Every kind of copy is a plain dict."""

    def __init__(self, *members: Any) -> None:
        super().__init__(*members)
        self._parsed: dict[str, tuple[Unparsed, bytes | None]] = {}  # with each value's digest before any edit

    def __getitem__(self, key: str) -> Any:
        value = place = super().__getitem__(key)
        if type(place) is Unparsed:
            value = self[key] = place.store.member(place.key)
            self._parsed[key] = place, _digest(value)
        return value

    def _parse(self, *keys: str) -> None:
        for key in keys:
            self.get(key)

    def __iter__(self) -> Iterator[str]:
        # With an iterator of its own, `dict(self)`, `{**self}` and `update(self)` go through __getitem__.
        return super().__iter__()

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: Any = None) -> Any:
        return MutableMapping.setdefault(self, key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self._parse(key)
        return super().pop(key, *default)

    def popitem(self) -> tuple[str, Any]:
        self._parse(*list(self)[-1:])
        return super().popitem()

    def items(self) -> Any:
        self._parse(*self)
        return super().items()

    def values(self) -> Any:
        self._parse(*self)
        return super().values()

    def copy(self) -> dict[str, Any]:
        return {key: self[key] for key in self}

    __copy__ = copy

    def __eq__(self, other: object) -> bool:
        return self.copy() == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __deepcopy__(self, memo: dict[int, Any]) -> dict[str, Any]:
        # What has not been parsed yet is parsed for the copy alone.
        return {
            key: value.store.member(value.key) if type(value) is Unparsed else deepcopy(value, memo)
            for key, value in super().items()
        }

    def lazy_deep_copy(self, memo: dict[int, Any]) -> Document:
        twin = memo[id(self)] = Document()
        twin._parsed = dict(self._parsed)
        for key, value in super().items():
            twin[key] = deepcopy(value, memo)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        members = dict(super().items())
        for key, (place, digest) in self._parsed.items():
            if digest and key in members and _digest(members[key]) == digest:
                members[key] = place
        return Document, (), None, None, iter(members.items())


def _digest(value: Any) -> bytes | None:
    """Follows values, types and order, and not which objects are shared. None for what JSON cannot have held."""
    try:
        return xxhash.xxh3_128_digest(marshal.dumps(value, 2))
    except ValueError:
        return None
