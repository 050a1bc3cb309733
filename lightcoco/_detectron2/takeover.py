"""Serving a dataset that a script registered with its own loader, if lightcoco's records are the same."""

from __future__ import annotations

import functools
import inspect
import logging
import os
import sys
from contextlib import ExitStack
from typing import Any, Callable, NamedTuple
from unittest.mock import patch

from detectron2.utils import comm

from lightcoco._detectron2 import loaders
from lightcoco._detectron2.sample import first_difference
from lightcoco._launch import ground_truth
from lightcoco._records.dataset import LightCocoDataset
from lightcoco._records.detection import Detectron2Format
from lightcoco._records.text import TextFormat

logger = logging.getLogger("lightcoco")

_LOADERS = ("load_coco_json", "load_lvis_json", "load_text_json", "load_coco_panoptic_json")


class _Call(NamedTuple):
    """A call of a known loader that was noted instead of made."""

    name: str
    loader: Callable[..., Any]
    arguments: inspect.BoundArguments


class _LeftAlone(Exception):
    pass


class Takeover:
    def __init__(self) -> None:
        self._reported: set[str] = set()
        self._loading = False

    def load(self, name: str, registered: Callable[[], Any]) -> Any:
        if self._loading:  # one registered function builds on another, and may edit its records
            return registered()
        with patch.object(self, "_loading", True), ground_truth.suspended():
            result, calls = _probe(registered)
            if not calls:
                if not isinstance(result, LightCocoDataset):
                    self._report(name, logging.WARNING, "left %r alone: it does not come from a loader that it knows")
                return result
            try:
                if result is not _UNREAD or len(calls) > 1:
                    raise _LeftAlone(f"its function does more with the result of {calls[0].name}")
                dataset = _equivalent(calls[0])
            except Exception as error:  # whatever went wrong, the script's own loader still gives the right records
                reason = error if isinstance(error, _LeftAlone) else f"{type(error).__name__}: {error}"
                self._report(name, logging.WARNING, "left %r alone: %s", reason)
            else:
                self._report(name, logging.INFO, "serving %r from %s (%d images)", dataset.path, len(dataset))
                return dataset
            return registered()

    def _report(self, name: str, level: int, message: str, *details: Any) -> None:
        if name not in self._reported and comm.is_main_process():
            self._reported.add(name)
            logger.log(level, f"lightcoco: {message}", name, *details)


_UNREAD = object()  # stands in for a loader's list; any attempt to use it fails


def _probe(registered: Callable[[], Any]) -> tuple[Any, list[_Call]]:
    """Call a registered function while the known loaders only take note of their arguments."""
    calls: list[_Call] = []

    def note(name: str, loader: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        calls.append(_Call(name, loader, inspect.signature(loader).bind(*arguments, **keywords)))
        return _UNREAD

    if isinstance(registered, functools.partial) and getattr(registered.func, "__name__", "") in _LOADERS:
        return note(registered.func.__name__, registered.func, *registered.args, **registered.keywords), calls
    # A spawned rank's main script keeps its globals outside sys.modules.
    namespaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    with ExitStack() as stack:
        for namespace in [*namespaces, getattr(registered, "__globals__", {})]:
            for name in _LOADERS:
                if inspect.isfunction(loader := namespace.get(name)):
                    namespace[name] = functools.partial(note, name, loader)
                    stack.callback(namespace.__setitem__, name, loader)
        try:
            return registered(), calls
        except Exception:
            if not calls:
                raise
            return None, calls


def _equivalent(call: _Call) -> LightCocoDataset:
    call.arguments.apply_defaults()
    path_name = next(iter(call.arguments.arguments))

    def load_original(path: str) -> Any:
        call.arguments.arguments[path_name] = path
        return call.loader(*call.arguments.args, **call.arguments.kwargs)

    dataset = _counterpart(call.name, dict(call.arguments.arguments))
    if difference := first_difference(dataset, load_original):
        raise _LeftAlone(f"its {call.name} gives other records than lightcoco: {difference}")
    return dataset


def _counterpart(loader: str, arguments: dict[str, Any]) -> LightCocoDataset:
    """The dataset that the loader's name and arguments suggest. It sets no metadata: the script's loader does."""
    path, root, *others = (
        os.fspath(value) if isinstance(value, os.PathLike) else value for value in arguments.values()
    )
    if loader == "load_coco_panoptic_json":
        return loaders.panoptic(path, root, *others[:2])
    name, extra_keys = arguments.get("dataset_name"), tuple(arguments.get("extra_annotation_keys") or ())
    if name is None:
        raise _LeftAlone(f"{loader} is given no dataset_name, so it keeps the file's category ids")
    if loader == "load_coco_json":
        return loaders.open_as(Detectron2Format(root, extra_keys), path)
    if loader == "load_lvis_json":
        return loaders.open_as(loaders.lvis_format(root, name), path)
    voc_size, points = arguments.get("voc_size_cfg"), arguments.get("num_pts_cfg")
    format = "adelaidet" if points is None else "deepsolo++" if voc_size is None else "deepsolo"
    return loaders.open_as(TextFormat(format, root, extra_keys, voc_size or 0, points or 0, name), path)
