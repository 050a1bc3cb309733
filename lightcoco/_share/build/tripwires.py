"""Noticing what a builder does that only makes sense in its own rank. All of this runs in the child alone."""

from __future__ import annotations

import os
import random
import sys
from types import FrameType, ModuleType
from typing import Any, Callable

import numpy as np

from lightcoco._share.fingerprint import Fingerprint

Notice = Callable[[str], None]

_RANK_VARIABLES = {"RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "SLURM_LOCALID", "PMI_RANK"}
_RANK_VARIABLES |= {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"}
_COLLECTIVES = ("all", "barrier", "broadcast", "gather", "monitored", "recv", "reduce", "scatter", "send")
_BYSTANDERS = {"logging", "logger", "loguru", "tqdm", "tempfile", "multiprocessing", "importlib", "subprocess"}


def _precede(owner: Any, name: str, watcher: Callable[..., None]) -> None:
    original = getattr(owner, name, None)

    def watched(*arguments: Any, **named: Any) -> Any:
        watcher(*arguments, **named)
        return original(*arguments, **named)  # type: ignore[misc]

    if original is not None:
        setattr(owner, name, watched)


def _is_builders_own() -> bool:
    """False inside a logger, which asks for the rank only to label its lines, and the like."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (module := frame.f_globals.get("__name__", "")) != "lightcoco._share.build.child":
        if not _BYSTANDERS.isdisjoint(module.split(".")):
            return False
        frame = frame.f_back
    return True


def on_collective(notice: Notice) -> None:
    """The child has none of the threads that serve a process group, so it would wait for ever."""
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is None:
        return
    for name in dir(c10d.ProcessGroup):
        if name.lstrip("_").startswith(_COLLECTIVES):
            _precede(c10d.ProcessGroup, name, lambda *_, **__: notice("it calls a collective"))
    for name in ("rendezvous", "_new_process_group_helper"):
        _precede(c10d, name, lambda *_, **__: notice("it makes a process group"))


def on_rank(notice: Notice) -> None:
    def asked(*_: Any, **__: Any) -> None:
        if _is_builders_own():
            notice("it asks for its rank")

    def looked_up(environment: Any, key: Any) -> None:
        if key in _RANK_VARIABLES:
            asked()

    _precede(type(os.environ), "__getitem__", looked_up)
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is not None:
        _precede(c10d.ProcessGroup, "rank", asked)


def on_entropy(notice: Notice) -> None:
    """Generators that the builder makes for itself, with no seed."""

    def drew(*_: Any) -> None:
        if _is_builders_own():
            notice("it draws random numbers")

    _precede(os, "urandom", drew)
    _precede(random, "_urandom", drew)  # numpy's unseeded generators, and SystemRandom
    _precede(random.Random, "seed", lambda self, a=None, *_, **__: drew() if a is None else None)


def globals_of(modules: list[ModuleType]) -> dict[str, tuple[Any, Any]]:
    """Each global, with a digest of its contents if it is a container or a random generator."""
    return {
        f"{module.__name__}.{name}": (value, _contents(value))
        for module in modules
        for name, value in list(vars(module).items())
        if not name.startswith("__") and not isinstance(value, ModuleType)
    }


def _contents(value: Any) -> Any:
    if not isinstance(value, (list, dict, set, random.Random, np.random.RandomState, np.random.Generator)):
        return None
    try:
        return Fingerprint(value).digest
    except Exception:
        return [*map(id, value), *map(id, value.values() if isinstance(value, dict) else ())]  # type: ignore[arg-type]


def changed_global(before: dict[str, tuple[Any, Any]], modules: list[ModuleType]) -> str | None:
    after = globals_of(modules)
    for name in sorted({*before, *after}):
        if name not in before or name not in after:
            return name
        if before[name][0] is not after[name][0] or before[name][1] != after[name][1]:
            return name
    return None
