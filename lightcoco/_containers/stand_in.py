"""What all stand-ins have in common."""

from __future__ import annotations

import copy
import functools
import sys
from multiprocessing.context import get_spawning_popen
from typing import Any, Callable

from lightcoco._containers import graph


class StandIn:
    """Takes the place of a list, a tuple or a dict."""

    __slots__ = ()

    def __new__(cls, /, *arguments: Any, **named: Any) -> Any:
        # Here, since a worker that unpickles one may run nothing else of lightcoco.
        _tell_libraries(cls)  # type: ignore[arg-type]
        return super().__new__(cls)

    def _real(self) -> Any:
        """The container that this stands for."""
        raise NotImplementedError

    @property
    def itself(self) -> Any:
        """pandas' `to_json` writes an unknown object as its public attributes. This makes it raise, not write `{}`."""
        return self

    @property
    def __pydantic_serializer__(self) -> Any:
        """pydantic asks any object of an unknown type for this."""
        core = sys.modules.get("pydantic_core")
        if core is None:
            raise AttributeError("__pydantic_serializer__")
        schema = core.core_schema
        return core.SchemaSerializer(schema.any_schema(serialization=schema.plain_serializer_function_ser_schema(real)))


class SavedByValue(graph.Opaque):
    """Pickles as the real container. Only a worker that is being started gets the path of the data."""

    __slots__ = ()

    def _by_value(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def _by_reference(self) -> tuple[Any, ...]:
        return type(self), (), vars(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._by_value() if get_spawning_popen() is None else self._by_reference()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy._reconstruct(self, memo, *self._by_reference())  # type: ignore[attr-defined]


def disguise(kind: type) -> Any:
    """A value for `__class__`, which `isinstance` believes. Errors print its name, so the name says what to do."""
    name = f"mapped {kind.__name__} (from lightcoco: pass {kind.__name__}(it) where a real one is needed)"
    members = {"__new__": lambda cls, *values, **names: kind(*values, **names), "itself": None}  # `dir` lists these
    named = type(name, (kind,), members)
    return property(lambda self: named)


def real(value: Any) -> Any:
    return value._real() if issubclass(type(value), StandIn) else value


def ask_real(name: str) -> Callable[..., Any]:
    """A method that makes the real container, and calls the method of that name on it."""
    return lambda self, *arguments: getattr(self._real(), name)(*map(real, arguments))


@functools.lru_cache(maxsize=None)  # once for each class
def _tell_libraries(kind: type) -> None:
    from lightcoco._containers import libraries  # it imports this module

    libraries.tell_about(kind)
