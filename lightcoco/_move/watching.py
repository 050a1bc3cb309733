"""Noticing what a builder does. Each watch lasts for one block, and leaves nothing behind that costs time."""

from __future__ import annotations

import functools
import sys
import threading
import traceback
import weakref
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, Callable, Iterator

from lightcoco._base.patching import replaced
from lightcoco._kernel import backend

_COLLECTIVES = ("all", "barrier", "broadcast", "gather", "monitored", "recv", "reduce", "scatter", "send")
# A thread whose whole stack is in these modules is waiting for work, or is tqdm's monitor.
_IDLE_MODULES = ("threading", "queue", "selectors", "multiprocessing", "concurrent", "joblib", "tqdm._monitor")

_file_listeners: list[Callable[[str, tuple[Any, ...]], None]] = []
_started_for: weakref.WeakKeyDictionary[threading.Thread, set[int]] = weakref.WeakKeyDictionary()  # objects' ids


@contextmanager
def before_each_call(owner: Any, name: str, listener: Callable[..., None]) -> Iterator[None]:
    listeners = [listener]

    def around(original: Any) -> Any:
        def watched(*arguments: Any, **named: Any) -> Any:
            for each in listeners:
                each(*arguments, **named)
            return original(*arguments, **named)

        # So that it pickles, as when it is sent to a pool.
        watched.__module__, watched.__qualname__ = getattr(owner, "__name__", ""), name
        return watched

    try:
        with replaced(owner, name, around):
            yield
    finally:
        listeners.clear()  # a module that was imported meanwhile may have kept `watched`


@contextmanager
def on_collective(listener: Callable[[], None]) -> Iterator[None]:
    """Before anything in which a rank waits for the others."""
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    with ExitStack() as watches:
        for owner, name in _collectives(c10d) if c10d else ():
            watches.enter_context(before_each_call(owner, name, lambda *_, **__: listener()))
        yield


@functools.lru_cache(maxsize=None)
def _collectives(c10d: Any) -> list[tuple[Any, str]]:
    methods = [name for name in dir(c10d.ProcessGroup) if name.lstrip("_").startswith(_COLLECTIVES)]
    return [(c10d, "rendezvous"), (c10d, "_new_process_group_helper"), *((c10d.ProcessGroup, each) for each in methods)]


@contextmanager
def on_file_event(listener: Callable[[str, tuple[Any, ...]], None]) -> Iterator[None]:
    """Python's audit events "open", "os.listdir" and "os.scandir", with their arguments."""
    _file_listeners.append(listener)
    backend.watch_files(_tell_file_listeners)
    try:
        yield
    finally:
        _file_listeners.remove(listener)
        backend.watch_files(_tell_file_listeners if _file_listeners else None)


def _tell_file_listeners(event: str, arguments: tuple[Any, ...]) -> None:
    for listener in _file_listeners[:]:
        listener(event, arguments)


def is_called_from(*packages: str) -> bool:
    """For a listener: whether their code has made the call, and not only run the builder."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "watched":
        frame = frame.f_back
    while frame and (frame := frame.f_back):
        module = str(frame.f_globals.get("__name__"))
        if module == "lightcoco._move.once.api":
            break
        if module.partition(".")[0] in packages:
            return True
    return False


def is_own_call(*through: str) -> bool:
    """For a listener: whether lightcoco has made the call, directly or through these modules."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe(2)))
    return next((each for each in modules if not each.startswith((__name__, *through))), "").startswith("lightcoco.")


@contextmanager
def noting_threads(*built: Any) -> Iterator[None]:
    """The threads that start within the block may be at work on these objects."""
    before = set(threading.enumerate())
    try:
        yield
    finally:
        for thread in set(threading.enumerate()) - before:
            _started_for.setdefault(thread, set()).update(map(id, built))


def thread_at_work(objects: set[int]) -> str | None:
    """The name of a thread that may yet change the objects with these ids: their builder started it, or it has one.

    Reference counts do not show such a thread, since it need only hold `self`.
    """
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # or this frame would refer to itself
    for thread in threading.enumerate():
        is_suspect = not objects.isdisjoint(_started_for.get(thread, ())) or _refers_to(thread, objects)
        if is_suspect and thread.ident in frames and not _is_idle(thread, frames[thread.ident]):
            return thread.name
    return None


def _refers_to(thread: threading.Thread, objects: set[int]) -> bool:
    """Through its target's `self`, its arguments, or an attribute."""
    attributes = list(vars(thread).values())
    reached = [*attributes, *(getattr(each, "__self__", None) for each in attributes), *getattr(thread, "_args", ())]
    return not objects.isdisjoint(map(id, reached))


def _is_idle(thread: threading.Thread, frame: FrameType | None) -> bool:
    while frame and str(frame.f_globals.get("__name__")).startswith(_IDLE_MODULES):
        frame = frame.f_back
    return frame is None and not isinstance(thread, threading.Timer)
