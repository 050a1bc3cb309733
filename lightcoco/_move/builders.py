"""What `lightcoco run` does around any code that builds a dataset, and when a DataLoader is given one.

The code runs once, in its own process, as it would without lightcoco. It only waits for its turn first, and has its
large containers moved to a file afterwards. A DataLoader is a second chance to move them. A build is skipped only by
`call_shared`.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import weakref
from collections import deque
from contextlib import contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any, Iterator

from lightcoco._base.introspection import callers, is_importable, module_of
from lightcoco._base.log import MIB
from lightcoco._move import folders, heap, job, moving, summary, turns, watching
from lightcoco._move.once.api import ShareOptions, is_building_for_all, wrap

_joiners: list[str | None] = []  # what `--share` would call the functions for which a list was left on the heap
_latest: deque[tuple[tuple[int, str], str]] = deque(maxlen=64)  # the id and label of what was built, and its turn's key
# By id, the DataLoaders under which something had to stay. What held it may be gone by their first use.
_to_try_again: dict[int, tuple[str, str, moving.Report]] = {}
# By id, the datasets that were tried twice. Each further DataLoader would take as long to find the same obstacle.
_tried_twice: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@contextmanager
def building(label: str, built: Any, code: Any, is_left: bool = False) -> Iterator[None]:
    """Around a builder. `code` is its class or function.

    Afterwards its data is under `built`: the dataset, or a list into which the block has put a function's result.
    """
    if is_building_for_all():
        yield
        return
    if job.is_leaving() or is_left or job.leaves_code(code):
        with nullcontext() if job.is_leaving() else job.leaving(label):
            yield
        moving.spare(built)
        return
    left_files: list[str] = []

    def note_if_left(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and job.leaves_file(os.fsdecode(arguments[0])):
            left_files.append(os.fsdecode(arguments[0]))

    heap.reserve()
    with turns.turn(label) as turn:
        _latest.append(((id(built), label), turn.key))
        turn.wait()
        noting_files = watching.on_file_event(note_if_left) if job.leaves_any_file else nullcontext()
        with watching.noting_threads(built), noting_files:
            yield
        if left_files:
            job.left_alone(label, f"it reads {left_files[0]!r}, which --leave names")
            moving.spare(built)
        elif type(built) is list and (joiner := _function_that_joins()):
            _joiners.append(_target_of_running(joiner))
        elif type(built) is list or turn.has_grown(MIB):  # searching a small dataset costs more than building it
            if turn.has_grown(moving.LEAST_MOVED_BYTES):
                summary.note_peak()
            summary.note_moved(label, turn.key, moving.move(built), turn.waited, _target_of(code))


def _function_that_joins() -> FrameType | None:
    """The caller, if it makes one list of several with `chain.from_iterable`, as copies of detectron2's code do.

    That would put every moved record back on the heap. So its lists are moved later, when a dataset is made of them.
    """
    for module, frame in callers(sys._getframe(1)):
        code = frame.f_code
        if not module.startswith(("lightcoco.", "contextlib")) and code.co_name not in ("<listcomp>", "<genexpr>"):
            return frame if "from_iterable" in code.co_names and code.co_name != "<module>" else None
    return None


def _target_of(code: Any) -> str | None:
    """What `--share` would call it."""
    return f"{module_of(code)}:{code.__qualname__}" if is_importable(code) else None


def _target_of_running(frame: FrameType) -> str | None:
    """None for a method or a nested function, which its frame does not lead to."""
    function = frame.f_globals.get(frame.f_code.co_name)
    is_same = inspect.isfunction(function) and getattr(inspect.unwrap(function), "__code__", None) is frame.f_code
    return _target_of(function) if is_same else None


def _is_hands_off(code: Any) -> bool:
    return job.is_leaving() or job.leaves_code(code) or is_building_for_all()


def pickle_to_file(records: list[Any]) -> Any:
    """For detectron2's DatasetFromList, which would have the pickles on the heap twice before they could be moved."""
    if _is_hands_off(sys.modules["detectron2.data"].DatasetFromList):
        return records
    records = moving.pickled(records, report := moving.Report())
    summary.note_moved("DatasetFromList", turns.next_key("pickles"), report, target=_joiners[-1] if _joiners else None)
    _joiners.clear()
    return records


def call_shared(call: functools.partial[Any], label: str, unasked: bool = False) -> Any:
    """Build once on each node. It is `unasked` if --share did not name it, but --cache or known code has led here."""
    if job.is_leaving():
        return call()

    def on_mapped(turn: turns.Turn, report: moving.Report) -> None:
        job.met(job.SERVED)
        if not unasked or sum(report.files.values()) >= MIB:  # a small dataset is not worth a line
            summary.note_moved(label, turn.key, report)
        _say_what_was_left(label, report)

    options = ShareOptions(cache=job.options.cache, unasked=unasked, label=label, on_mapped=on_mapped)
    return wrap(call.func, options)(*call.args, **call.keywords)


def after_making(loader: Any) -> None:
    """One rank may move a dataset here that another moved after its builder. So the log goes by the builder's key."""
    label = type(loader.dataset).__name__
    key = dict(_latest).get((id(loader.dataset), label)) or turns.next_key(f"DataLoader of {label}")
    if (report := _move_under(loader, label, key)).left:
        _to_try_again[id(loader)] = label, key, report
        folders.at_exit(_give_up_trying)


def before_iterating(loader: Any) -> None:
    if id(loader) in _to_try_again:
        label, key, _ = _to_try_again.pop(id(loader))
        if (report := _move_under(loader, label, key)).left:
            _say_what_was_left(label, report)
            with suppress(TypeError):  # a list has no weak references
                _tried_twice[id(loader.dataset)] = loader.dataset
    if summary.has_new_moves():
        with summary.timing_a_move():
            moving.compact([loader.dataset])
    summary.note_batch()


def _move_under(loader: Any, label: str, key: str) -> moving.Report:
    if _is_hands_off(type(loader)) or id(loader.dataset) in _tried_twice:
        return moving.Report()
    summary.note_moved(label, key, report := moving.move([loader.dataset]))
    return report


def _give_up_trying() -> None:
    for label, _, report in _to_try_again.values():
        _say_what_was_left(label, report)


def _say_what_was_left(label: str, report: moving.Report) -> None:
    for reason in dict.fromkeys(report.left.values()):
        job.left_alone(f"a part of {label}" if report.files else label, reason)
