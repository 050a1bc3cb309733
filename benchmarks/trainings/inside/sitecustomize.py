"""Python imports this at start-up in every process of a job. It must work where lightcoco cannot be imported."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Callable

import on_cpu
import one_line
import probes


class AfterImport:
    """Calls each hook with its module, once the job has imported that."""

    def __init__(self, hooks: dict[str, Callable[[ModuleType], None]]) -> None:
        self.hooks = hooks
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.hooks or name in self.finding:
            return None
        self.finding.add(name)
        spec = find_spec(name)
        self.finding.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_hook(module: ModuleType) -> None:
                execute(module)
                self.hooks[name](module)

            spec.loader.exec_module = execute_then_hook
        return spec


if os.environ.get("TRAININGS_WITHOUT_LIGHTCOCO"):
    sys.modules["lightcoco"] = None  # every import of it now fails
if os.environ.get("TRAININGS_ANNOTATIONS"):
    probes.watch_opening(os.environ["TRAININGS_ANNOTATIONS"])
if os.environ.get("TRAININGS_ONE_LINE"):
    sys.meta_path.insert(0, AfterImport(one_line.HOOKS))
sys.meta_path.insert(0, AfterImport(on_cpu.HOOKS))
sys.meta_path.insert(0, AfterImport(probes.HOOKS))
