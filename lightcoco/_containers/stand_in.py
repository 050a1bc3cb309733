"""What all stand-ins have in common, and the libraries that go by the exact type, and so must be told about them."""

from __future__ import annotations

import copy
import functools
import json.encoder
import pickle
from multiprocessing.context import get_spawning_popen
from types import SimpleNamespace
from typing import Any, Callable

from lightcoco._base.patching import after_import, rebind
from lightcoco._containers import graph
from lightcoco._containers.keeper import KEEPERS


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
    def enter_with_tree_map(pytree: Any) -> None:
        real_kind = getattr(kind, "_kind", None)
        if real_kind in pytree.SUPPORTED_NODES:
            pytree.SUPPORTED_NODES[kind] = pytree.SUPPORTED_NODES[real_kind]

    after_import("torch.utils._pytree", enter_with_tree_map)
    _adapt_serialisers()


@functools.lru_cache(maxsize=None)  # once a process
def _adapt_serialisers() -> None:
    _adapt_json()
    after_import("orjson", lambda orjson: rebind("dumps", orjson.dumps, _OrjsonDumps(orjson.dumps)))
    after_import("yaml.representer", _adapt_yaml)
    after_import("torch.serialization", _adapt_torch_save)


def _real_or(default: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
    """json and orjson pass what they do not know to `default`. That is often `str`, which would write the repr."""

    def real_or_default(value: Any) -> Any:
        if isinstance(value, StandIn):
            return value._real()
        if default is None:
            raise TypeError(f"Type is not JSON serializable: {type(value).__name__}")
        return default(value)

    return real_or_default


def _adapt_json() -> None:
    def adapted(make_encoder: Any) -> Any:
        return lambda markers, default, *others: make_encoder(markers, _real_or(default), *others)

    for name in ("c_make_encoder", "_make_iterencode"):  # `dump` and `indent` use the second
        setattr(json.encoder, name, adapted(getattr(json.encoder, name)))


class _OrjsonDumps:
    """Not a function, because one that is stored on a class would get `self`, and the original does not."""

    def __init__(self, original: Any) -> None:
        self._original = original
        functools.update_wrapper(self, original)

    def __call__(self, value: Any, /, default: Any = None, option: int | None = None) -> Any:
        return self._original(value, _real_or(default), option)

    def __reduce__(self) -> str:
        return "dumps"


def _real_within(writer: Any, value: Any) -> Any:
    """The same real container each time that one pickler or dumper meets a stand-in, so that it is written once."""
    made = vars(writer).setdefault("_real_containers", {})
    if id(value) not in made:
        made[id(value)] = value, value._real()
    return made[id(value)][1]


def _adapt_yaml(module: Any) -> None:
    original = module.BaseRepresenter.represent_data

    def represent_data(self: Any, data: Any) -> Any:
        return original(self, _real_within(self, data) if isinstance(data, StandIn) else data)

    module.BaseRepresenter.represent_data = represent_data


def _is_saved_as_real(value: Any) -> bool:
    return issubclass(type(value), StandIn) and issubclass(type(value), SavedByValue)


class _RealPickler(pickle._Pickler):
    """Writes a stand-in with the opcodes of the real container. The pickler in C cannot be made to."""

    def save(self, value: Any, *others: Any, **named: Any) -> None:
        value = _real_within(self, value) if _is_saved_as_real(value) else value
        super().save(value, *others, **named)  # type: ignore[misc]


_REAL_PICKLE = SimpleNamespace(**{**vars(pickle), "Pickler": _RealPickler})


def _adapt_torch_save(module: Any) -> None:
    """`weights_only=True` refuses a pickle that calls `list`, as a stand-in's `__reduce__` has to."""

    def adapted(original: Any) -> Any:
        @functools.wraps(original)
        def save(value: Any, target: Any, pickle_module: Any, *others: Any, **named: Any) -> Any:
            if pickle_module is not pickle or not any(map(_is_saved_as_real, graph.reachable(value))):
                return original(value, target, pickle_module, *others, **named)
            result = original(value, target, _REAL_PICKLE, *others, **named)
            for keeper in list(KEEPERS):  # a training process may never read again, which would let the records go
                keeper.sweep()
            return result

        return save

    for name in ("_save", "_legacy_save"):  # `torch.save` ends in one of these, under whichever name it is called
        setattr(module, name, adapted(getattr(module, name)))
