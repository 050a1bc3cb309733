"""Noticing what a builder does. Each watch lasts for one block, and leaves nothing behind that costs time."""

from __future__ import annotations

import sys
import threading
import weakref
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, Callable, Iterator

from lightcoco._base.introspection import callers
from lightcoco._base.patching import replaced
from lightcoco._kernel import backend

_COLLECTIVES = ("all", "barrier", "broadcast", "gather", "monitored", "recv", "reduce", "scatter", "send")
# A thread whose whole stack is in these modules is waiting for work, or is tqdm's monitor.
_IDLE_MODULES = ("threading", "queue", "selectors", "multiprocessing", "concurrent", "joblib", "tqdm._monitor")

_file_listeners: list[Callable[[str, tuple[Any, ...]], None]] = []
_started_for: weakref.WeakKeyDictionary[threading.Thread, set[int]] = weakref.WeakKeyDictionary()  # objects' ids


class Watches(ExitStack):
    def before(self, owner: Any, name: str, listener: Callable[..., object]) -> None:
        """Until the block ends, `listener` is given the arguments of each call of `owner.name`, if there is one."""
        listeners = [listener]

        def around(original: Any) -> Any:
            def watched(*arguments: Any, **named: Any) -> Any:
                for each in listeners:
                    each(*arguments, **named)
                return original(*arguments, **named)

            # So that it pickles, as when it is sent to a pool.
            watched.__module__, watched.__qualname__ = getattr(owner, "__name__", ""), name
            return watched

        self.callback(listeners.clear)  # a module that was imported meanwhile may have kept `watched`
        self.enter_context(replaced(owner, name, around))


def on_collective(listener: Callable[[], None]) -> Watches:
    """Before anything in which a rank waits for the others."""
    watches = Watches()
    if c10d := sys.modules.get("torch.distributed.distributed_c10d"):
        group = c10d.ProcessGroup
        methods = [(group, name) for name in dir(group) if name.lstrip("_").startswith(_COLLECTIVES)]
        for owner, name in [(c10d, "rendezvous"), (c10d, "_new_process_group_helper"), *methods]:
            watches.before(owner, name, lambda *_, **__: listener())
    return watches


@contextmanager
def on_file_event(listener: Callable[[str, tuple[Any, ...]], None]) -> Iterator[None]:
    """The audit events "open", "os.listdir", "os.scandir" and "lightcoco.source", with their arguments."""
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


def caller(*passed_over: str) -> str:
    """For a listener: the module that has made the call, or the nearest above it that is not one of these."""
    for module in _modules_above(sys._getframe(1)):
        if not module.startswith(passed_over):
            return module
    return ""


def is_called_from(*packages: str) -> bool:
    """For a listener: whether their code has led to the call, and not only run the builder."""
    return any(module.partition(".")[0] in packages for module in _modules_above(sys._getframe(1)))


def _modules_above(listener: FrameType) -> Iterator[str]:
    """From the call that a listener hears of, out to the builder."""
    is_above = False
    for module, _ in callers(listener):
        if module == "lightcoco._move.once.api":
            return
        if module == __name__:  # which calls the listeners
            is_above = True
        elif is_above:
            yield module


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


def _is_idle(thread: threading.Thread, frame: FrameType) -> bool:
    is_waiting = all(module.startswith(_IDLE_MODULES) for module, _ in callers(frame))
    return is_waiting and not isinstance(thread, threading.Timer)
