"""What happens around any code that builds a dataset.

The code runs once, in its own process, as it would without lightcoco. It only waits for its turn first, and has its
large containers moved to a file afterwards. A build is skipped only by `call_shared`.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import traceback
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, Iterable, Iterator

from lightcoco._base.introspection import is_importable, module_of
from lightcoco._move import heap, moving, turns, watching
from lightcoco._move.heap import MIB
from lightcoco._move.once.api import ShareOptions, is_building_for_all, wrap
from lightcoco._run import job, reports, summary

_joiners: list[str | None] = []  # what `--share` would call the functions for which a list was left on the heap


@contextmanager
def building(label: str, built: Any, code: Any, is_left: bool = False) -> Iterator[None]:
    """Around a builder. `code` is its class or function.

    Afterwards its data is under `built`: the dataset, or a list into which the block has put a function's result.
    """
    if is_building_for_all():
        yield
    elif job.is_leaving():
        yield
        moving.spare(built)
    elif is_left or is_named_by_leave(code):
        with job.leaving(label):
            yield
        moving.spare(built)
    else:
        summary.note_build()
        heap.reserve()
        with turns.turn(label) as turn:
            turn.wait()
            summary.seconds["turns"] += turn.waited
            with watching.noting_threads(built), _noting_left_files() as left_files:
                yield
            if left_files:
                job.left_alone(label, f"it reads {left_files[0]!r}, which --leave names")
                moving.spare(built)
            elif type(built) is list and (joiner := _function_that_joins()):
                _joiners.append(_target_of_running(joiner))
            elif type(built) is list or turn.has_grown(MIB):  # searching a small dataset costs more than building it
                if turn.has_grown(moving.LEAST_MOVED_BYTES):
                    summary.note_peak()
                report = moving.move(built, spares=is_of_left_class)
                reports.note_moved(label, turn.key, report, turn.waited, _target_of(code))


def _function_that_joins() -> FrameType | None:
    """The caller, if it makes one list of several with `chain.from_iterable`, as copies of detectron2's code do.

    That would put every moved record back on the heap. So its lists are moved later, when a dataset is made of them.
    """
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if not module.startswith(("lightcoco.", "contextlib")) and code.co_name not in ("<listcomp>", "<genexpr>"):
            is_joiner = "from_iterable" in code.co_names and code.co_name != "<module>"
            return frame if is_joiner else None
    return None


def _target_of_running(frame: FrameType) -> str | None:
    """None for a method or a nested function, which its frame does not lead to."""
    function = frame.f_globals.get(frame.f_code.co_name)
    is_same = inspect.isfunction(function) and getattr(inspect.unwrap(function), "__code__", None) is frame.f_code
    return _target_of(function) if is_same else None


def pickle_to_file(records: list[Any]) -> Any:
    """For detectron2's DatasetFromList, which would have the pickles on the heap twice before they could be moved."""
    if job.is_leaving() or is_building_for_all() or is_named_by_leave(sys.modules["detectron2.data"].DatasetFromList):
        return records
    records = moving.pickled(records, report := moving.Report())
    reports.note_moved("DatasetFromList", turns.next_key("pickles"), report, target=_joiners[-1] if _joiners else None)
    _joiners.clear()
    return records


def call_shared(call: functools.partial[Any], label: str, unasked: bool = False) -> Any:
    """Build once on each node. It is `unasked` if --share did not name it, but --cache or known code has led here."""
    if job.is_leaving():
        return call()

    def on_mapped(turn: turns.Turn, report: moving.Report) -> None:
        job.met(job.SERVED)
        summary.seconds["turns"] += turn.waited
        if not unasked or sum(report.files.values()) >= MIB:  # a small dataset is not worth a line
            reports.note_moved(label, turn.key, report)
        reports.note_left(label, report)

    summary.note_build()
    options = ShareOptions(cache=job.options.cache, unasked=unasked, label=label, on_mapped=on_mapped)
    return wrap(call.func, options)(*call.args, **call.keywords)


def is_named_by_leave(code: Any) -> bool:
    """Whether --leave names this function or class, a base of the class, or a function that is running."""
    if not job.options.leave:
        return False
    names = [name for each in getattr(code, "__mro__", [code]) for name in _names_of(each)]
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__")).replace("__mp_main__", "__main__")
        names += [] if module.startswith("lightcoco.") else [frame.f_code.co_name, f"{module}:{frame.f_code.co_name}"]
        frame = frame.f_back
    return _any_is_left(names)


def is_of_left_class(value: Any) -> bool:
    return bool(job.options.leave) and _any_is_left(name for each in type(value).__mro__ for name in _names_of(each))


def _any_is_left(names: Iterable[str]) -> bool:
    return sum(map(job.leaves, names)) > 0  # each is asked, so that none is reported as having had no effect


def _names_of(code: Any) -> list[str]:
    name = getattr(code, "__qualname__", "")
    return [getattr(code, "__name__", ""), name, f"{module_of(code)}:{name}", f"{module_of(code)}.{name}"]


def _target_of(code: Any) -> str | None:
    """What `--share` would call it."""
    return f"{module_of(code)}:{code.__qualname__}" if is_importable(code) else None


@contextmanager
def _noting_left_files() -> Iterator[list[str]]:
    """Gives a list that fills with the files that are opened, and that --leave names."""
    found: list[str] = []

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and job.leaves_file(os.fsdecode(arguments[0])):
            found.append(os.fsdecode(arguments[0]))

    with ExitStack() as watches:
        if any(map(os.path.isfile, dict(job.options.leave).values())):
            watches.enter_context(watching.on_file_event(note))
        yield found
