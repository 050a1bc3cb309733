"""`share`, and the flow of one shared call."""

from __future__ import annotations

import functools
import inspect
import logging
import os
import pickle
import sys
import types
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Iterable, TypeVar, overload

from lightcoco._base.paths import PathLike
from lightcoco._share import frameworks, meeting, savings
from lightcoco._share.build import child, draws, inputs, kept, metadata, outcome
from lightcoco._share.build.outcome import RESULT, Outcome
from lightcoco._share.call import Call, Options
from lightcoco._share.fingerprint import Fingerprint, is_importable
from lightcoco._share.job import job_name
from lightcoco._share.owner import is_made_by_init, set_attributes
from lightcoco._share.result import reader

Builder = TypeVar("Builder", bound=Callable[..., Any])

logger = logging.getLogger("lightcoco")
_calls: Counter[str] = Counter()
_warned: set[tuple[str, str]] = set()


class BuilderTraceback(Exception):
    """Where an exception was raised, in the process that ran the builder."""


@overload
def share(function: Builder, *, cache: bool = ..., depends_on: PathLike | Iterable[PathLike] = ...) -> Builder: ...
@overload
def share(*, cache: bool = ..., depends_on: PathLike | Iterable[PathLike] = ...) -> Callable[[Builder], Builder]: ...
def share(function: Any = None, *, cache: bool = False, depends_on: PathLike | Iterable[PathLike] = ()) -> Any:
    """Wrap a function, method or class so that one process on each node runs a call, and every rank gets the result.

    The result's large lists, dicts, arrays and tensors are mapped from one file, and keep edits as the real ones do.
    With `cache=True` later jobs reuse it, until the arguments, the code, a file that it read or a path in `depends_on`
    has changed. docs/share.md has the details.
    """
    paths = (depends_on,) if isinstance(depends_on, (str, os.PathLike)) else tuple(depends_on)
    if function is None:
        return functools.partial(share, cache=cache, depends_on=paths)
    if not callable(function):
        raise TypeError(f"share takes the function or class that builds the data, not a {type(function).__name__}")
    options = Options(cache, paths)
    if isinstance(function, type) and _is_being_defined(function):
        function.__init__ = wrap(function.__init__, options)  # type: ignore[misc]
        return function
    return wrap(function, options)


def _is_being_defined(kind: type) -> bool:
    """A decorated class has no name yet. What takes that name must be the class, for subclasses and for pickle."""
    caller = sys._getframe(2)
    return not is_importable(kind) and not any(
        each is kind for each in [*caller.f_locals.values(), *caller.f_globals.values()]
    )


def wrap(function: Any, options: Options) -> Any:
    @functools.wraps(function, updated=() if isinstance(function, type) else functools.WRAPPER_UPDATES)
    def shared(*arguments: Any, **named: Any) -> Any:
        if not is_made_by_init(function):
            return _run(Call(function, arguments, named, options))
        # The object is made here and not unpickled, since its own way of pickling may leave attributes out.
        made = object.__new__(function)
        _run(Call(types.MethodType(function.__init__, made), arguments, named, options))
        return made

    return shared


def _run(call: Call) -> Any:
    return _run_here(call) if child.is_building() else _run_shared(call)


def _run_here(call: Call) -> Any:
    value = call.run()
    return list(value) if inspect.isgenerator(value) and not call.options.unasked else value


def _run_shared(call: Call) -> Any:
    frameworks.adapt()
    folder, result = _meet(call)
    if result.error:
        raise pickle.loads(result.error) from (BuilderTraceback(f"\n{result.traceback}") if result.traceback else None)
    if result.reason:
        return _step_aside(call, result.reason)
    try:
        value, attributes, changes, catalogs, _ = reader.load(folder / RESULT, call.given)
    except Exception as error:
        reason = f"its result cannot be unpickled ({error})"
    else:
        if attributes is not None:
            set_attributes(call.owner, attributes)
        call.scope.replay(changes)
        if catalogs:
            metadata.replay(catalogs)
        draws.follow(result.draws)
        return value
    return _step_aside(call, reason)


def _meet(call: Call) -> tuple[Path, Outcome]:
    try:
        call.compare()
    except Exception as error:
        return Path(), Outcome(reason=f"what it is given cannot be compared between ranks ({error})")
    identity = Fingerprint([call.digest, call.code, call.scope.digests, os.getcwd()]).digest
    _calls.update([identity, call.name])
    try:
        return _current(call, [job_name(), identity, _calls[identity]])
    except OSError as error:
        return Path(), Outcome(
            reason=f"it cannot be built apart ({error}); LIGHTCOCO_CACHE must allow writing and locks"
        )


def _current(call: Call, key: list[Any]) -> tuple[Path, Outcome]:
    folder = meeting.join(Fingerprint(key).digest)
    with meeting.turn(folder, f"build {call.name}"):
        found = outcome.read(folder)
        if found is None:
            return folder, _produce(call, folder)
    change = inputs.first_change(found.stamps)
    if change is None:
        return folder, found
    # This process would read something else than the one that made the call first, which keeps its result.
    logger.warning("lightcoco: not using an earlier result of %s: %s has changed", call.name, change)
    return _current(call, [*key, "again"])


def _produce(call: Call, folder: Path) -> Outcome:
    savings.warn_if_ranks_differ(call, _calls[call.name])
    result = kept.reuse(call, folder) if call.options.cache else None
    if result is None:
        (folder / RESULT).unlink(missing_ok=True)  # it may be a link to a kept result
        result = child.build(call, folder)
        if result.reason or result.error:
            (folder / RESULT).unlink(missing_ok=True)
        elif call.options.cache:
            try:
                kept.keep(call, folder, result)
            except OSError as error:
                logger.warning("lightcoco: the result of %s cannot be kept for later jobs: %s", call.name, error)
    savings.warn_if_copied(call, result.copied)
    for remark in result.remarks:
        what = "draw" if "random" in remark else "answer"
        logger.warning("lightcoco: %s runs once, but %s: all ranks get this one %s", call.name, remark, what)
    return result


def _step_aside(call: Call, reason: str) -> Any:
    if call.options.in_place:
        call.options.in_place(reason)
    elif (call.name, reason) not in _warned:
        _warned.add((call.name, reason))
        logger.warning("lightcoco: %s is not shared, and runs in each rank: %s", call.name, reason)
    return _run_here(call)
