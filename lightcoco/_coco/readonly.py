"""Containers that refuse an edit, since the next read of the store would not show it."""

from __future__ import annotations

import sys
from typing import Any, Dict, List, NoReturn

_HOW_TO_EDIT_COCO = "To change a COCO object, first run: coco.dataset = copy.deepcopy(coco.dataset); coco.createIndex()"

# Evaluators mark the annotations in a list that they keep themselves, so for them no edit is lost.
_EVALUATORS = (".cocoeval", "faster_coco_eval.core.mask")
_MARKS = frozenset({"ignore", "_ignore", "segmentation", "rle", "boundary"})


def refuse(self: Any, *arguments: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "this is read from a lightcoco store, which would not keep the edit. "
        f"Edit a copy.deepcopy() of it. {self._how_to_edit}"
    )


class NoDictEdits:
    __slots__ = ()
    _how_to_edit = _HOW_TO_EDIT_COCO
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = refuse


class NoListEdits:
    __slots__ = ()
    _how_to_edit = _HOW_TO_EDIT_COCO
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse


class ReadOnlyDict(NoDictEdits, Dict[str, Any]):
    """Every kind of copy is a plain dict."""

    __slots__ = ()

    def __setitem__(self, key: str, value: Any) -> None:  # type: ignore[override]
        if key not in _MARKS or not sys._getframe(1).f_globals.get("__name__", "").endswith(_EVALUATORS):
            refuse(self)
        dict.__setitem__(self, key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ReadOnlyList(NoListEdits, List[Any]):
    """Every kind of copy is a plain list."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def editable(record: Any) -> Any:
    return dict(record) if isinstance(record, ReadOnlyDict) else record
