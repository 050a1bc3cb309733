"""`share`, and the flow of one shared call.

The first rank to make a call runs it in its own process, writes the result to a file, and maps that. The others map the
same file. If anything casts doubt on one build serving all, each rank builds for itself, in its turn, and moves what it
has built. Either way, a call runs at most once in a process.
"""

from __future__ import annotations

import functools
import gc
import os
import pickle
import sys
import time
import types
from collections import Counter, deque
from contextlib import ExitStack, suppress
from multiprocessing.pool import ExceptionWithTraceback  # type: ignore[attr-defined]
from pathlib import Path
from typing import Any, Callable, Iterable, TypeVar, overload

import psutil

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.introspection import is_importable
from lightcoco._base.paths import PathLike
from lightcoco._containers import references
from lightcoco._move import heap, moving, turns, watching
from lightcoco._move.board import open_board
from lightcoco._move.once import effects, inputs, kept, stream, unseen, whole
from lightcoco._move.once.call import Call, ShareOptions, attributes_of, is_made_by_init
from lightcoco._move.once.meeting import Meeting, Outcome
from lightcoco._move.once.watch import Watch
from lightcoco._move.peers import multiprocessing_parent, this_job
from lightcoco._move.result import reader
from lightcoco._move.result.layout import MappedFile, Unshareable, open_with_parts
from lightcoco._move.result.survey import FEW

Builder = TypeVar("Builder", bound=Callable[..., Any])

_LARGE_PICKLE = 4 << 20  # as objects, it takes up to ten times that
_LEAST_MOVED_ON_REQUEST = 2 << 20  # when each rank builds for itself. A list of classes is smaller, and stays real

_calls: Counter[str] = Counter()
_building: list[Meeting] = []


@overload
def share(function: Builder, *, cache: bool = ..., depends_on: PathLike | Iterable[PathLike] = ...) -> Builder: ...
@overload
def share(*, cache: bool = ..., depends_on: PathLike | Iterable[PathLike] = ...) -> Callable[[Builder], Builder]: ...
def share(function: Any = None, *, cache: bool = False, depends_on: PathLike | Iterable[PathLike] = ()) -> Any:
    """Wrap a function, method or class so that one process on each node runs a call, and every rank gets the result.

    The result's large lists, dicts, arrays and tensors are mapped from one file, and keep edits as the real ones do.
    With `cache=True` later jobs reuse it, until the arguments, the code, a file that it read or a path in `depends_on`
    has changed. docs/reference/share.md has the details.
    """
    paths = (depends_on,) if isinstance(depends_on, (str, os.PathLike)) else tuple(depends_on)
    if function is None:
        return functools.partial(share, cache=cache, depends_on=paths)
    if not callable(function):
        raise TypeError(f"share takes the function or class that builds the data, not a {type(function).__name__}")
    options = ShareOptions(cache, paths)
    if isinstance(function, type) and _is_being_defined(function):
        function.__init__ = wrap(function.__init__, options)  # type: ignore[misc]
        return function
    return wrap(function, options)


def _is_being_defined(kind: type) -> bool:
    """A decorated class has no name yet. What takes that name must be the class, for subclasses and for pickle."""
    caller = sys._getframe(2)
    variables = [*caller.f_locals.values(), *caller.f_globals.values()]
    return not is_importable(kind) and id(kind) not in map(id, variables)


def wrap(function: Any, options: ShareOptions) -> Any:
    """What `share` does, but a class is left untouched."""

    @functools.wraps(function, updated=() if isinstance(function, type) else functools.WRAPPER_UPDATES)
    def shared(*arguments: Any, **named: Any) -> Any:
        if not is_made_by_init(function):
            return _run(Call(function, arguments, named, options))
        # The object is made here and not unpickled, since its own way of pickling may leave attributes out.
        made = object.__new__(function)
        _run(Call(types.MethodType(function.__init__, made), arguments, named, options))
        return made

    return shared


def is_building_for_all() -> bool:
    """Whether this process is building for all ranks. What is built meanwhile is a part of that result."""
    return any(meeting.outcome is None for meeting in _building)


def _run(call: Call) -> Any:
    if is_building_for_all():
        value = call.run()
        return list(value) if call.is_listed(value) else value
    with turns.turn(call.label) as turn, ExitStack() as stack:
        stack.callback(call.forget_inputs)  # they refer to the call, and that cycle would keep a dropped dataset
        meeting = _meet(call, turn)
        if isinstance(meeting, str):
            _build_alone(call, turn, reason=meeting)
        else:
            with meeting:
                (_lead if meeting.outcome is None else _follow)(call, turn, meeting)
        if call.options.on_mapped:
            call.options.on_mapped(turn, call.report)
    return call.box.pop()


def _meet(call: Call, turn: turns.Turn) -> Meeting | str:
    """Wait until the call has an outcome that holds for this process, or is this process's to build. Or say why not."""
    try:
        call.compare()
    except Exception as error:
        return f"what it is given cannot be compared between ranks ({error})"
    identity = inputs.digest_of([call.key, call.digests])
    _calls[identity] += 1
    key = [this_job().name, identity, _calls[identity]]
    passed: list[Meeting] = []
    try:
        while True:
            passed.append(meeting := Meeting(inputs.digest_of([key, len(passed)])))
            if meeting.admits():
                meeting.wait(call.name, turn.queue)
                if not (obstacle := _open_outcome(meeting)):
                    for each in passed[:-1]:  # a later rank has to take the same way
                        meeting.keep_for_peers(each.folder)
                    return meeting
                meeting.leave()
                log.warn(f"not using another process's result of {call.name}: {obstacle}")
    except (OSError, psutil.Error) as error:
        return f"the ranks cannot meet ({error}); LIGHTCOCO_CACHE must allow writing and locks"


def _open_outcome(meeting: Meeting) -> str | None:
    """Or say why it is not for this process."""
    if meeting.outcome is None:
        return None
    if change := inputs.first_change(meeting.outcome.stamps):
        return f"{change} differs"
    try:
        meeting.files = open_with_parts(meeting.outcome.file) if meeting.outcome.file else []
    except LightCocoError:
        return "it is gone"
    return None


def _lead(call: Call, turn: turns.Turn, meeting: Meeting) -> None:
    """Build for all ranks."""
    _warn_if_ranks_differ(call, turn)
    if call.options.cache and (outcome := kept.reuse(call, meeting.files)):
        try:
            _take(call, meeting, outcome)
        except Unshareable as doubt:
            log.warn(f"building {call.name} again: {doubt}")
        else:
            effects.replay(outcome.effects)
            return meeting.publish(outcome)
    turn.wait()
    watch = Watch(call, meeting)
    try:
        with watch:
            _building.append(meeting)
            watch.callback(_building.remove, meeting)
            if call.options.cache:
                unseen.watch_paths(watch, call)
                unseen.OtherWays(watch, call).start()
            _build(call)
    except BaseException as error:
        meeting.publish(_failure(error)._replace(stamps=watch.stamps_for_ranks()))
        raise
    try:
        return _give_to_all(call, turn, meeting, watch)
    except Unshareable as doubt:
        meeting.publish(Outcome(reason=str(doubt), stamps=watch.stamps_for_ranks()))
        _warn_if_not_kept(call, doubt)
    _move(call)


def _give_to_all(call: Call, turn: turns.Turn, meeting: Meeting, watch: Watch) -> None:
    outcome, before, is_large = watch.outcome(), heap.size(), turn.has_grown(moving.LEAST_MOVED_BYTES)
    started = time.monotonic()
    file = _write(call)
    meeting.files, outcome = open_with_parts(file.name), outcome._replace(file=file.name)
    _take(call, meeting, outcome)  # this rank too, which so drops what it has built
    if call.options.cache:
        _warn_if_not_kept(call, kept.keep(call, outcome, meeting.files, watch))
    meeting.publish(outcome)
    if is_large:
        gc.collect()
        heap.trim()
        call.report.heap = max(0, before - heap.size())
    call.report.seconds = time.monotonic() - started


def _follow(call: Call, turn: turns.Turn, meeting: Meeting) -> None:
    """Take the outcome of another rank's build."""
    outcome = meeting.outcome
    assert outcome is not None
    if outcome.error:
        raise pickle.loads(outcome.error)
    if not (reason := outcome.reason):
        try:
            _take(call, meeting, outcome)
        except Unshareable as doubt:
            reason = str(doubt)
    if reason:
        return _build_alone(call, turn, reason, meeting.folder)
    effects.replay(outcome.effects)
    if outcome.is_random:
        text = f"{call.name} runs once, but it draws random numbers: all ranks get this one draw"
        log.once(text, folder=meeting.folder)


def _build(call: Call) -> None:
    with watching.noting_threads(call.box, call.owner):
        call.box.append(call.run())
        if call.is_listed(call.box[0]):
            call.box[0] = stream.listed(call.box[0], call.existing, call.links())


def _build_alone(call: Call, turn: turns.Turn, reason: str, folder: Path | None = None) -> None:
    log.once(f"each process that calls {call.name} builds for itself: {reason}", folder=folder)
    turn.wait()
    _build(call)
    _move(call)


def _move(call: Call) -> None:
    call.forget_inputs()
    box = call.box
    least = moving.LEAST_MOVED_BYTES if call.options.unasked else _LEAST_MOVED_ON_REQUEST
    is_several = type(box[0]) is tuple and len(box[0]) < FEW and references.owners(box) == [0]
    if is_several:  # as from `return records, index`. An item of a tuple cannot be replaced
        box[0] = list(box[0])
    call.report = moving.move([box, call.owner], least)
    if is_several:
        box[0] = tuple(box[0])
    for reason in set() if call.options.on_mapped else set(call.report.left.values()):
        log.warn(f"a part of the result of {call.name} stays on the heap: {reason}")


def _write(call: Call) -> MappedFile:
    least = moving.LEAST_MOVED_BYTES if call.options.unasked else whole.LEAST_SHARED_BYTES
    attributes = deque(attributes_of(call.owner).items())  # a list or a dict of them might be mapped itself
    file = whole.write((call.box[0], attributes), call.links(), least)
    if (size := len(file.contents.root)) >= _LARGE_PICKLE and not call.options.unasked:
        log.warn(
            f"each rank holds its own copy of a part of the result of {call.name} ({log.size_text(size)} as a "
            "pickle). Only plain lists, tuples, dicts, arrays and tensors are mapped"
        )
    return file


def _take(call: Call, meeting: Meeting, outcome: Outcome) -> None:
    """Make the meeting's file the call's result."""
    file = meeting.files[0]
    try:
        value, attributes = reader.load(file, call.existing)
    except Exception as error:
        raise Unshareable(f"its result cannot be unpickled ({error})") from None
    file.keep_with_its_parts()
    is_mapped = file.contents.containers or file.contents.arrays or file.contents.needs
    # Lightning and multiprocessing may start another rank at any time, and it must not make a draw of its own.
    if not is_mapped or (not meeting.peers.is_complete and (outcome.is_random or multiprocessing_parent())):
        for each in meeting.files:
            each.keep_until_exit()
    call.set_result(value, attributes)
    call.report = moving.Report(meeting.files)


def _failure(error: BaseException) -> Outcome:
    with suppress(Exception):
        pickled = pickle.dumps(ExceptionWithTraceback(error, error.__traceback__))  # which loads as the error
        if str(pickle.loads(pickled)) == str(error):
            return Outcome(error=pickled)
    return Outcome(reason=f"it raises a {type(error).__name__} that cannot be pickled")


def _warn_if_not_kept(call: Call, reason: object) -> None:
    if call.options.cache and reason:
        log.warn(f"the result of {call.name} is not kept for later jobs: {reason}")


def _warn_if_ranks_differ(call: Call, turn: turns.Turn) -> None:
    """For a process that has found no result, though another may have called the same function."""
    with suppress(OSError), open_board() as board:
        other, theirs = board.record(turn.key).setdefault("given", (os.getpid(), call.digests))
        if name := inputs.first_difference(call.digests, theirs):
            both = f"processes {other} and {os.getpid()}"
            log.warn(f"{both} each get their own result of {call.name}, since they differ in {name}")
