"""Containers that refuse an edit, since the next read of the store would not show it."""

from __future__ import annotations

from typing import Any, Dict, List, NoReturn


def refuse(self: object, *arguments: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "this is read from a lightcoco store, which would not keep the edit. Edit a copy.deepcopy() of it. To change a "
        "COCO object, first run: coco.dataset = copy.deepcopy(coco.dataset); coco.createIndex()"
    )


class NoDictEdits:
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = refuse


class NoListEdits:
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse


class ReadOnlyDict(NoDictEdits, Dict[str, Any]):
    """Every kind of copy is a plain dict."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ReadOnlyList(NoListEdits, List[Any]):
    """Every kind of copy is a plain list."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def editable(record: Any) -> Any:
    return dict(record) if type(record) is ReadOnlyDict else record
