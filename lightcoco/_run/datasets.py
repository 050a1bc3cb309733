"""torch's part: each Dataset's `__init__` is a builder, and a DataLoader is a second chance to move its data."""

from __future__ import annotations

import functools
import inspect
import weakref
from contextlib import contextmanager, nullcontext, suppress
from types import FunctionType, ModuleType
from typing import Any, Callable, ContextManager, Iterator

from lightcoco._base.patching import like
from lightcoco._containers import frameworks, libraries
from lightcoco._move import folders, moving, turns
from lightcoco._move.once.api import is_building_for_all
from lightcoco._run import builders, job, reports, summary

_being_built: set[int] = set()  # ids of datasets
# By id, the DataLoaders under which something had to stay. What held it may be gone by their first use.
_to_try_again: dict[int, tuple[str, moving.Report]] = {}
# By id, the datasets that were tried twice. Each further DataLoader would take as long to find the same obstacle.
_tried_twice: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def install(module: ModuleType) -> None:
    libraries.adapt_all()  # now, since the script may keep one of their functions before any data is moved
    # A dataclass gets its `__init__` only after this hook has run, and loads in `__post_init__`.
    hook_subclasses(module.Dataset, ["__init__", "__post_init__"], _hook_init)
    _hook_loader(module.DataLoader)
    frameworks.pickle_to_file = builders.pickle_to_file


def hook_subclasses(base: Any, methods: list[str], hook: Callable[[Any], Any]) -> None:
    """Replace each method by `hook(method)` in each subclass that is defined from now on, and has its own."""

    def __init_subclass__(kind: Any, **named: Any) -> None:
        super(base, kind).__init_subclass__(**named)
        for method in methods:
            if inspect.isfunction(vars(kind).get(method)):
                setattr(kind, method, hook(vars(kind)[method]))

    base.__init_subclass__ = classmethod(__init_subclass__)


@contextmanager
def building(dataset: Any, is_left: bool = False) -> Iterator[None]:
    """Only the outermost call on an object is a builder, and none in a worker, which makes its datasets anew."""
    from torch.utils.data import get_worker_info

    if id(dataset) in _being_built or get_worker_info() is not None:
        yield
        return
    _being_built.add(id(dataset))
    try:
        with builders.building(type(dataset).__name__, dataset, type(dataset), is_left):
            yield
    finally:
        _being_built.remove(id(dataset))


class _Building:
    """Calls `building`, but pickles as a no-op, so that a class that is saved by value loads without lightcoco."""

    def __call__(self, dataset: Any) -> ContextManager[None]:
        return building(dataset)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (nullcontext,)


def _hook_init(original: Any) -> Any:
    around = _Building()

    def __init__(self: Any, /, *arguments: Any, **named: Any) -> None:
        with around(self):
            original(self, *arguments, **named)
            del arguments, named  # they would count as owners of the data

    # dill saves a function's globals with it, and would name this module if they were this module's own.
    return like(original)(FunctionType(__init__.__code__, {"__name__": __name__}, closure=__init__.__closure__))


def _hook_loader(kind: Any) -> None:
    initialise, iterate = kind.__init__, kind.__iter__

    @like(initialise)
    def __init__(self: Any, /, *arguments: Any, **named: Any) -> None:
        initialise(self, *arguments, **named)
        del arguments, named
        if (report := _move_under(self)).left:
            _to_try_again[id(self)] = type(self.dataset).__name__, report
            folders.at_exit(_say_what_was_left)

    @like(iterate)
    def __iter__(self: Any) -> Any:
        if _to_try_again.pop(id(self), None):
            report = _move_under(self)
            reports.note_left(type(self.dataset).__name__, report)
            with suppress(TypeError):  # a list has no weak references
                _tried_twice.update({id(self.dataset): self.dataset} if report.left else {})
        if reports.has_moved_anything_new():
            with summary.timing_a_move():
                moving.compact([self.dataset], builders.is_of_left_class)
        reports.say_what_is_due()
        summary.note_first_batch()
        return iterate(self)

    kind.__init__, kind.__iter__ = __init__, __iter__


def _move_under(loader: Any) -> moving.Report:
    is_left = job.is_leaving() or builders.is_named_by_leave(type(loader))
    if is_left or is_building_for_all() or id(loader.dataset) in _tried_twice:
        return moving.Report()
    label = type(loader.dataset).__name__
    report = moving.move([loader.dataset], spares=builders.is_of_left_class)
    reports.note_moved(label, turns.next_key(f"DataLoader of {label}"), report)
    return report


def _say_what_was_left() -> None:
    for label, report in _to_try_again.values():
        reports.note_left(label, report)
