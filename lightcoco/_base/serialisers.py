"""json and orjson pass what they do not know to `default`. That is often `str`, which would write a stand-in's repr."""

from __future__ import annotations

import functools
import json.encoder
from typing import Any, Callable, Mapping

from lightcoco._base.imports import after_import, rebind

Default = Callable[[Any], Any]


class StandIn:
    """Takes the place of a list, a tuple or a dict."""

    __slots__ = ()

    def __new__(cls, /, *arguments: Any, **named: Any) -> Any:
        adapt_serialisers()  # here, since a worker that unpickles one may run nothing else of lightcoco
        return super().__new__(cls)


def _real_or(default: Default) -> Default:
    def real_or_default(value: Any) -> Any:
        if not isinstance(value, StandIn):
            return default(value)
        contents: Any = value
        return dict(contents.items()) if isinstance(contents, Mapping) else list(contents)

    return real_or_default


def adapt_json(*, even_without_default: bool = False) -> None:
    def adapted(make_encoder: Any) -> Any:
        def make(markers: Any, default: Default, *others: Any) -> Any:
            only_raises = getattr(default, "__func__", None) is json.JSONEncoder.default
            is_left = only_raises and not even_without_default
            return make_encoder(markers, default if is_left else _real_or(default), *others)

        return make

    for name in ("c_make_encoder", "_make_iterencode"):  # `dump` and `indent` use the second
        setattr(json.encoder, name, adapted(getattr(json.encoder, name)))


def _adapt_orjson(module: Any) -> None:
    original = module.dumps

    @functools.wraps(original)
    def dumps(value: Any, /, default: Any = None, option: int | None = None) -> Any:
        return original(value, default and _real_or(default), option)

    rebind("dumps", original, dumps)


@functools.lru_cache(maxsize=None)  # once a process
def adapt_serialisers() -> None:
    adapt_json()
    after_import("orjson", _adapt_orjson)
