"""Noticing what a builder does that only makes sense in its own rank. All of this runs in the child alone."""

from __future__ import annotations

import os
import random
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import Pool
from pathlib import Path
from types import FrameType
from typing import Any, Callable

Notice = Callable[[str], None]

_RANK_VARIABLES = {"RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "SLURM_LOCALID", "PMI_RANK"}
_RANK_VARIABLES |= {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"}
_COLLECTIVES = ("all", "barrier", "broadcast", "gather", "monitored", "recv", "reduce", "scatter", "send")
_BYSTANDERS = {"logging", "logger", "loguru", "tqdm", "tempfile", "multiprocessing", "importlib", "subprocess"}
_BYSTANDERS |= {"_convert", "_store", "_open"}  # lightcoco's own, which find stores and name scratch files
_WAITS = {
    threading.Condition: "wait",  # also that of a Queue, an Event or a Future
    threading.Thread: "join",
    ThreadPoolExecutor: "submit",
    ProcessPoolExecutor: "submit",
    Pool: "_check_running",
}


def precede(owner: Any, name: str, watcher: Callable[..., None]) -> None:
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
            precede(c10d.ProcessGroup, name, lambda *_, **__: notice("it calls a collective"))
    for name in ("rendezvous", "_new_process_group_helper"):
        precede(c10d, name, lambda *_, **__: notice("it makes a process group"))


def on_rank(notice: Notice) -> None:
    def asked(*_: Any, **__: Any) -> None:
        if _is_builders_own():
            notice("it asks for its rank")

    def looked_up(environment: Any, key: Any) -> None:
        if key in _RANK_VARIABLES:
            asked()

    precede(type(os.environ), "__getitem__", looked_up)
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is not None:
        precede(c10d.ProcessGroup, "rank", asked)


def on_environment(note: Callable[[str], None]) -> None:
    """Each variable, before it is read or set. Those that hold the rank are `on_rank`'s."""

    def used(environment: Any, key: Any, *_: Any) -> None:
        if type(key) is str and key not in _RANK_VARIABLES and _is_builders_own():
            note(key)

    for name in ("__getitem__", "__setitem__", "__delitem__"):
        precede(type(os.environ), name, used)


def on_entropy(notice: Notice) -> None:
    """Generators that the builder makes for itself, with no seed."""

    def drew(*_: Any) -> None:
        if _is_builders_own():
            notice("it draws random numbers")

    precede(os, "urandom", drew)
    precede(random, "_urandom", drew)  # numpy's unseeded generators, and SystemRandom
    precede(random.Random, "seed", lambda self, a=None, *_, **__: drew() if a is None else None)


def on_pipe(notice: Notice) -> None:
    """Before it is read. What the child takes from a pipe is gone, should the call have to run in place after all."""
    child = os.getpid()

    def read(*_: Any) -> None:
        if os.getpid() == child:
            notice("it reads standard input or a pipe")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_ACCMODE == os.O_RDONLY and _is_inherited_pipe(arguments[0]):
            read()

    sys.addaudithook(audit)
    for stream in (sys.stdin, sys.__stdin__):
        for name in ("readinto", "readall"):  # every way of reading a stream ends in one of these
            precede(getattr(getattr(stream, "buffer", None), "raw", None), name, read)


def _is_inherited_pipe(file: Any) -> bool:
    """Other descriptors than standard input's are the builder's own, such as those of a program that it starts."""
    return file == 0 if isinstance(file, int) else Path(os.fsdecode(file)).is_fifo()


def on_lost_thread(notice: Notice) -> None:
    """A fork has none of its parent's threads, so what they were to deliver never comes."""
    child = os.getpid()

    def mark(made: Any, *_: Any, **__: Any) -> None:
        made._lightcoco_is_new = True

    def used(made: Any, *_: Any, **__: Any) -> None:
        if os.getpid() == child and not hasattr(made, "_lightcoco_is_new"):
            notice("it uses a thread or a pool that was started before it")

    for kind, name in _WAITS.items():
        precede(kind, "__init__", mark)
        precede(kind, name, used)
