"""The forked child that runs a builder and writes its result."""

from __future__ import annotations

import ctypes
import gc
import inspect
import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import process as process_pools
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator, NoReturn

from lightcoco._base.errors import LightCocoError
from lightcoco._share.build import draws, inputs, metadata, outcome, tripwires
from lightcoco._share.build.outcome import RESULT, Outcome
from lightcoco._share.call import Call
from lightcoco._share.owner import attributes_of
from lightcoco._share.result.refusals import Unshareable
from lightcoco._share.result.sets import REORDERED
from lightcoco._share.result.writer import Writer

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS, _REMIND_SECONDS = 0.005, 60.0
_NOT_IN_A_FORK = {
    "forked subprocess": "it uses CUDA",
    "not fork-safe": "it uses a file system that was opened before it",
}

logger = logging.getLogger("lightcoco")
_building = False


def is_building() -> bool:
    return _building


def build(call: Call, folder: Path) -> Outcome:
    states, parent, had_threads = draws.states(), os.getpid(), threading.active_count() > 1
    _flush()
    child = os.fork()
    if not child:
        try:
            _become_child(parent, states)
            _Build(call, folder).run(states, had_threads)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    try:
        status = _wait(child, call.name)
    except ChildProcessError:  # this program ignores SIGCHLD
        status = 0
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
    if found := outcome.read(folder):
        return found
    died = Outcome(error=pickle.dumps(LightCocoError(f"the process that was building {call.name} {_fate(status)}")))
    died.write(folder)
    return died


def _wait(child: int, name: str) -> int:
    remind = time.monotonic() + _REMIND_SECONDS
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        time.sleep(_POLL_SECONDS)
        if time.monotonic() > remind:
            remind += _REMIND_SECONDS
            logger.warning("lightcoco: process %d waits for its child %d to build %s", os.getpid(), child, name)
    return ended[1]


def _fate(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)} before it had finished"
    number = os.WTERMSIG(status)
    hint = ", perhaps for lack of memory: one load must fit on the node" if number == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(number).name}{hint}"


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _become_child(parent: int, states: dict[str, bytes]) -> None:
    global _building
    _building = True
    with suppress(AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the rank's handler may save a checkpoint
    gc.freeze()  # collecting would copy the rank's pages, and finalise its garbage a second time
    gc.set_threshold(max(gc.get_threshold()[0], 50_000))  # loading makes few cycles, and looking for them is slow
    draws.restore("random", states["random"])
    if "torch" in states:
        sys.modules["torch"].set_num_threads(1)  # OpenMP's threads do not survive a fork, and it would wait for them


@contextmanager
def _closing_pools() -> Iterator[None]:
    """As the interpreter does at exit. After `os._exit`, their workers would live on, and hold the job's pipes open."""
    pools: Any = process_pools
    pools._threads_wakeups.clear()  # the rank's
    try:
        yield
    finally:
        pools._global_shutdown = True
        for manager, pipe in list(pools._threads_wakeups.items()):
            with suppress(OSError, TypeError):  # a pool that was just dropped may be closing this pipe by itself
                pipe.wakeup()
            manager.join()


class _Build:
    def __init__(self, call: Call, folder: Path) -> None:
        self.call, self.folder = call, folder
        self.remarks: dict[str, None] = {}
        self.is_watching = True
        self.reads = inputs.Watch(folder, call.options.depends_on)

    def end(self, result: Outcome) -> NoReturn:
        """At once, since an exception could be caught by the builder."""
        result._replace(stamps=self.reads.stamps_now()).write(self.folder)
        _flush()
        os._exit(0)

    def step_aside(self, reason: str) -> NoReturn:
        self.end(Outcome(reason=reason))

    def notice(self, what: str) -> None:
        if self.call.options.unasked and self.is_watching:
            self.step_aside(what)
        self.remarks[what] = None

    def run(self, states: dict[str, bytes], had_threads: bool) -> NoReturn:
        call = self.call
        borrowed, generators, catalogs = call.borrowed_records(), draws.Watch(states), metadata.Watch()
        tripwires.on_collective(self.step_aside)
        tripwires.on_pipe(self.step_aside)
        if had_threads:
            tripwires.on_lost_thread(self.step_aside)
        with open(self.folder / RESULT, "wb", buffering=1 << 20) as file:
            writer = Writer(file)
            value, attributes, extras = self.call_builder(writer)
            gc.disable()
            if drawn := generators.draws():
                self.notice("it draws random numbers")
            remarks, self.is_watching = tuple(self.remarks), False
            self.reads.stop()
            changes, changed, lost = call.scope.changes()
            if names := changed if call.options.unasked else lost:
                self.step_aside(f"it changes the global {names[0]}")
            if name := call.changed_input():
                self.step_aside(f"it changes {name}")
            if call.borrowed_records() > borrowed:
                self.step_aside("its result holds records of an argument that is mapped already")
            try:
                if call.options.cache:
                    self.reads.write_inputs(call)
                copied = writer.finish((value, attributes, changes, catalogs.changes(), extras), call.links())
            except Unshareable as error:
                self.step_aside(str(error))
            except OSError as error:
                self.step_aside(f"its result cannot be written to {self.folder} ({error}); set LIGHTCOCO_CACHE")
            except Exception as error:
                self.step_aside(f"its result cannot be pickled ({error})")
        if writer.reorders_a_set():
            self.step_aside(REORDERED)
        self.end(Outcome(draws=drawn, remarks=remarks, copied=copied))

    def call_builder(self, writer: Writer) -> tuple[Any, Any, Any]:
        """What it returns, the attributes of `self`, and what else is to be mapped."""
        call, effects = self.call, self.call.options.effects
        try:
            before = effects and effects.before()
            tripwires.on_rank(self.notice)
            tripwires.on_entropy(self.notice)
            with _closing_pools():
                value = call.run()
                if inspect.isgenerator(value):
                    value = writer.stream(value, call.links())
            attributes = None if call.owner is None else _Attributes(attributes_of(call.owner).items())
            return value, attributes, effects and effects.after(before)
        except Unshareable as error:
            self.step_aside(str(error))
        except BaseException as error:
            self.fail(error)

    def fail(self, error: BaseException) -> NoReturn:
        for words, reason in _NOT_IN_A_FORK.items():
            if words in str(error):
                self.step_aside(reason)
        try:
            pickled = pickle.dumps(error)
            is_faithful = str(pickle.loads(pickled)) == str(error)
        except Exception:
            is_faithful = False
        if not is_faithful:
            self.step_aside(f"it raises a {type(error).__name__} that cannot be pickled")
        self.end(Outcome(error=pickled, traceback=traceback.format_exc()))


class _Attributes(list):
    """Not a plain list, so that it is never mapped itself."""
