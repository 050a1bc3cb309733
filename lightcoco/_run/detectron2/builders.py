"""A registered function, as a builder that `share` may run unasked."""

from __future__ import annotations

import functools
import gc
import sys
from collections import Counter
from typing import Any, Callable

from lightcoco._records.dataset import LightCocoDataset
from lightcoco._share import Unshareable, is_building
from lightcoco._share.containers.graph import ONE_OWNER, references


def builder_of(registered: Callable[[], Any]) -> Callable[[], Any]:
    function: Any = registered
    while isinstance(function, functools.partial):
        function = function.func

    @functools.wraps(getattr(function, "__func__", function), updated=())
    def build() -> Any:
        box = [registered()]  # a variable would add to the count of references
        if is_building():
            _require_worth_sharing(box)
        return box[0]

    return build


def _require_worth_sharing(box: list[Any]) -> None:
    if issubclass(type(box[0]), LightCocoDataset):
        raise Unshareable("it is a LightCocoDataset already")
    if type(box[0]) is not list or not _is_kept(box):
        return
    gc.collect()  # the other owner may be garbage
    if _is_kept(box):  # an edit through one owner would not show through the other
        raise Unshareable("the script holds these records elsewhere too")


def _is_kept(box: list[Any]) -> bool:
    """Whether anything but the box refers to the list, or anything but the list to one of its records."""
    if references(box)[0] >= ONE_OWNER:
        return True
    times = Counter(map(id, box[0]))
    counts = zip(map(sys.getrefcount, box[0]), map(id, box[0]), map(type, box[0]))
    own = ONE_OWNER - 2  # the references that counting itself makes
    return any(count - times[key] > own for count, key, kind in counts if kind is dict)
