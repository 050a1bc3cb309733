"""Hooking libraries when the script imports them, so that its own order of imports and settings holds."""

from __future__ import annotations

import logging
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Callable

from lightcoco._run import ground_truth


def install(pycocotools: bool, leave: list[str]) -> None:
    logger = logging.getLogger("lightcoco")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    callbacks = {
        "detectron2.data": lambda: _take_over_catalog(leave),
        "pycocotools.coco": lambda: ground_truth.serve_all(pycocotools),
    }
    sys.meta_path.insert(0, _AfterImport(callbacks))


def _take_over_catalog(leave: list[str]) -> None:
    from lightcoco._run.detectron2.hooks import take_over_catalog

    take_over_catalog(leave)


class _AfterImport:
    def __init__(self, callbacks: dict[str, Callable[[], None]]) -> None:
        self._callbacks = callbacks
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._callbacks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_hook(module: ModuleType) -> None:
                execute(module)
                if callback := self._callbacks.pop(name, None):
                    callback()

            spec.loader.exec_module = execute_then_hook  # type: ignore[method-assign]
        return spec
