"""Finding out whether a registered function returns a loader's result untouched, without loading anything.

The function runs in a forked child, where each loader returns a stand-in. The child ends at the first use of that
stand-in, and before it can affect anything outside itself.
"""

from __future__ import annotations

import itertools
import os
import pickle
import signal
import sys
import warnings
from contextlib import ExitStack, suppress
from types import FrameType, FunctionType
from typing import Any, Callable, NamedTuple, NoReturn, Sequence

from lightcoco._base.patching import diverted

# A function that only names its file needs a small part of either.
_MOST_STEPS = 20_000
_MOST_SECONDS = 20

_OUTSIDE = ("open", "os.", "subprocess.", "socket.", "shutil.", "sqlite3.", "ctypes.", "mmap.")


class Call(NamedTuple):
    loader: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def only_call(registered: Callable[[], Any], loaders: Sequence[FunctionType]) -> Call | None:
    """The one call of a loader whose result `registered` returns, if it neither uses nor keeps that result."""
    read_end, write_end = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads, whose locks the alarm guards against
        child = os.fork()
    if not child:
        try:
            _isolate(write_end)
            _try(registered, loaders, write_end)
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        report = pipe.read()
    with suppress(ChildProcessError):  # the script may ignore SIGCHLD
        os.waitpid(child, 0)
    if not report:
        return None
    place, arguments, keywords = pickle.loads(report)
    return Call(loaders[place], arguments, keywords)


def _give_up(*_: Any, **__: Any) -> NoReturn:
    os._exit(0)  # no `except` of the script's can catch this


_USES = {name for name in dir(list) if name.startswith("__")} | {"__radd__", "__bool__"}
_Untouchable = type("_Untouchable", (), dict.fromkeys(_USES - {"__new__", "__init__", "__class__"}, _give_up))


def _try(registered: Callable[[], Any], loaders: Sequence[FunctionType], pipe: int) -> None:
    stand_in, calls = _Untouchable(), []

    def noting(place: int) -> Callable[..., Any]:
        def note(*arguments: Any, **keywords: Any) -> Any:
            calls.append((place, arguments, keywords))
            return stand_in

        return note

    references = sys.getrefcount(stand_in)
    with ExitStack() as stack:
        for place, loader in enumerate(loaders):
            stack.enter_context(diverted(loader, noting(place)))
        is_returned = registered() is stand_in
    if is_returned and len(calls) == 1 and sys.getrefcount(stand_in) == references:
        sys.setprofile(None)
        signal.alarm(0)
        report = pickle.dumps(calls[0])
        while report:
            report = report[os.write(pipe, report) :]


def _isolate(pipe: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor != pipe:
            os.dup2(nowhere, descriptor)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_MOST_SECONDS)
    steps = itertools.count()

    def step(frame: FrameType, event: str, argument: Any) -> None:
        if next(steps) > _MOST_STEPS or str(frame.f_globals.get("__name__")).startswith("torch.distributed"):
            _give_up()

    sys.addaudithook(lambda event, arguments: _give_up() if event.startswith(_OUTSIDE) else None)
    sys.setprofile(step)
