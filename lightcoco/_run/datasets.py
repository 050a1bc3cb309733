"""torch's part: each Dataset's `__init__` is a builder, and a DataLoader is a second chance to move its data."""

from __future__ import annotations

import functools
import inspect
from contextlib import contextmanager, nullcontext
from types import FunctionType, ModuleType
from typing import Any, Callable, ContextManager, Iterator

from lightcoco._base.patching import like
from lightcoco._containers import frameworks, libraries
from lightcoco._move import builders, peers

_being_built: set[int] = set()  # ids of datasets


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
def building_outermost(dataset: Any, is_left: bool = False) -> Iterator[None]:
    """Only the outermost call on an object is a builder, and none in a worker, which makes its datasets anew."""
    if id(dataset) in _being_built or peers.is_loader_worker():
        yield
        return
    _being_built.add(id(dataset))
    try:
        with builders.building(type(dataset).__name__, dataset, type(dataset), is_left):
            yield
    finally:
        _being_built.remove(id(dataset))


class _Building:
    """Calls `building_outermost`, but pickles as a no-op, so that a class saved by value loads without lightcoco."""

    def __call__(self, dataset: Any) -> ContextManager[None]:
        return building_outermost(dataset)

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
        builders.after_making(self)

    @like(iterate)
    def __iter__(self: Any) -> Any:
        builders.before_iterating(self)
        return iterate(self)

    kind.__init__, kind.__iter__ = __init__, __iter__
