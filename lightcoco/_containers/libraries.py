"""The libraries that go by a container's exact type, and so must be handed the real one.

From the first stand-in on, each entry point in `_ENTRY_POINTS` is replaced by one that changes an argument: the hook to
which a serialiser passes what it does not know, or the data itself. Plain data is never searched for stand-ins.
pydantic needs no entry, since it asks the stand-in itself: see stand_in.py.
"""

from __future__ import annotations

import functools
import pickle
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, NoReturn

from lightcoco._base.patching import after_import, rebind
from lightcoco._containers import frameworks, graph
from lightcoco._containers.keeper import KEEPERS
from lightcoco._containers.stand_in import SavedByValue, StandIn, real

Adapter = Callable[[Any], Callable[..., Any]]  # from an entry point to its replacement


def _refuse(value: Any) -> NoReturn:
    raise TypeError(f"Type is not JSON serializable: {type(value).__name__}")


def _hook(name: str, position: int | None = None, absent: Callable[[Any], Any] = _refuse) -> Adapter:
    """For a serialiser. Its hook is often `str`, which would write a stand-in as one string."""

    def chained(hook: Any) -> Callable[[Any], Any]:
        hook = absent if hook is None else hook
        return lambda value: real(value if issubclass(type(value), StandIn) else hook(value))

    def call(original: Any, /, *arguments: Any, **named: Any) -> Any:
        if position is not None and position < len(arguments):
            return original(*arguments[:position], chained(arguments[position]), *arguments[position + 1 :], **named)
        return original(*arguments, **{**named, name: chained(named.get(name))})

    return lambda original: functools.partial(call, original)


def _arguments(original: Any) -> Callable[..., Any]:
    """For compiled code that takes a list of records, or a document with such lists."""

    def made_real(value: Any) -> Any:
        value = real(value)
        has_stand_ins = type(value) is dict and any(issubclass(type(each), StandIn) for each in value.values())
        return {key: real(each) for key, each in value.items()} if has_stand_ins else value

    return lambda *arguments, **named: original(*map(made_real, arguments), **{k: made_real(named[k]) for k in named})


def _each_value(original: Any) -> Callable[..., Any]:
    """For a function that calls itself on each value."""
    return lambda value, *others: original(real(value), *others)


def _each_written(original: Any) -> Callable[..., Any]:
    """For a method that does. One writer gets the same real container each time, so that it writes that once."""

    def write(writer: Any, value: Any, *others: Any, **named: Any) -> Any:
        if issubclass(type(value), StandIn):
            made = vars(writer).setdefault("_real_containers", {})
            if id(value) not in made:
                made[id(value)] = value, value._real()
            value = made[id(value)][1]
        return original(writer, value, *others, **named)

    return write


def _pandas(original: Any) -> Callable[..., Any]:
    """Any hook changes how pandas writes other objects. So it first tries without ours, and again with it if it fails.

    `StandIn.itself` makes sure that the first try fails on a stand-in.
    """
    hooked = _hook("default_handler")(original)

    def dumps(value: Any, **named: Any) -> Any:
        try:
            return (original if named.get("default_handler") is None else hooked)(value, **named)
        except (ValueError, OverflowError) as error:
            try:
                return hooked(value, **named)
            except TypeError:
                raise error from None

    return dumps


class _RealPickler(pickle._Pickler):
    """Writes a stand-in with the opcodes of the real container. The pickler in C cannot be made to."""

    save = _each_written(pickle._Pickler.save)  # type: ignore[attr-defined]


def _torch_save(original: Any) -> Callable[..., Any]:
    """`weights_only=True` refuses a pickle that calls `list`, as a stand-in's `__reduce__` has to."""

    def save(value: Any, target: Any, pickle_module: Any, *others: Any, **named: Any) -> Any:
        kinds = map(type, graph.reachable(value)) if pickle_module is pickle else ()
        if not any(issubclass(kind, StandIn) and issubclass(kind, SavedByValue) for kind in kinds):
            return original(value, target, pickle_module, *others, **named)
        result = original(value, target, SimpleNamespace(**{**vars(pickle), "Pickler": _RealPickler}), *others, **named)
        for keeper in list(KEEPERS):  # a training process may never read again, which would let the records go
            keeper.sweep()
        return result

    return save


# A module, its entry points, and how to adapt them. Those that a version lacks are skipped.
_ENTRY_POINTS: list[tuple[str, str, Adapter]] = [
    ("json.encoder", "c_make_encoder _make_iterencode", _hook("default", 1)),
    ("simplejson.encoder", "c_make_encoder _make_iterencode", _hook("default", 1)),
    ("orjson", "dumps", _hook("default", 1)),
    ("ujson", "dumps dump encode", _hook("default")),
    ("rapidjson", "dumps dump", _hook("default")),
    ("msgpack", "Packer", _hook("default", absent=lambda value: value)),  # it then raises its own error
    ("msgspec", "to_builtins", _hook("enc_hook")),
    ("msgspec", "convert", _arguments),
    ("msgspec.json", "encode Encoder", _hook("enc_hook")),
    ("msgspec.msgpack", "encode Encoder", _hook("enc_hook")),
    ("msgspec.yaml", "_to_builtins", _hook("enc_hook")),
    ("msgspec.toml", "_to_builtins", _hook("enc_hook")),
    ("pandas.io.json._json", "ujson_dumps dumps", _pandas),
    ("yaml.representer", "BaseRepresenter.represent_data", _each_written),
    ("joblib.hashing", "Hasher.save", _each_written),
    ("dataclasses", "_asdict_inner _astuple_inner", _each_value),
    ("hotcoco", "COCO.dataset COCO.loadRes COCO.load_res COCO._load_res_capped COCO LVIS", _arguments),
    ("pycocotools.coco", "COCO.loadRes", _arguments),  # these assert that the results are exactly a list
    ("xtcocotools.coco", "COCO.loadRes", _arguments),
    ("faster_coco_eval.core.coco", "COCO.loadRes", _arguments),
    ("torch.serialization", "_save _legacy_save", _torch_save),  # `torch.save` ends in one, under any name
]


def tell_about(kind: type) -> None:
    """Call this once for each class of stand-in."""

    def enter_with_tree_map(pytree: Any) -> None:
        real_kind = getattr(kind, "_kind", None)
        if real_kind in pytree.SUPPORTED_NODES:
            pytree.SUPPORTED_NODES[kind] = pytree.SUPPORTED_NODES[real_kind]

    after_import("torch.utils._pytree", enter_with_tree_map)
    adapt_all()


@functools.lru_cache(maxsize=None)  # once a process
def adapt_all() -> None:
    """The earlier the better: an encoder that exists already, or a function that a partial holds, is out of reach."""
    frameworks.adapt()
    for module, paths, adapter in _ENTRY_POINTS:
        for path in paths.split():
            after_import(module, functools.partial(_adapt, path, adapter))


def _adapt(path: str, adapter: Adapter, module: ModuleType) -> None:
    class_name, _, name = path.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    original: Any = getattr(owner, name, None)
    if original is None:
        return
    if hasattr(original, "__set__"):
        setattr(owner, name, property(original.__get__, adapter(original.__set__)))
    elif class_name:
        setattr(owner, name, functools.wraps(original)(adapter(original)))
    elif isinstance(original, type):
        rebind(name, original, _Twin.of(original, adapter))
    else:
        rebind(name, original, _Function(original, adapter(original), module.__name__, name))


class _Function:
    """Not a Python function, since one that is stored on a class would get `self`, and a compiled one does not."""

    def __init__(self, original: Any, call: Callable[..., Any], module: str, name: str) -> None:
        functools.update_wrapper(self, original, updated=())
        self._call, self.__module__, self._name = call, module, name

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._call(*arguments, **named)

    def __reduce__(self) -> str:
        return self._name


class _Twin(type):
    """What takes the place of a compiled class, whose constructor cannot be replaced."""

    @classmethod
    def of(cls, original: type, adapter: Adapter) -> type:
        members = {"__module__": original.__module__, "__doc__": original.__doc__, "_original": original}
        try:
            twin = cls(original.__name__, (original,), members)
            make: Any = functools.partial(type.__call__, twin)
        except TypeError:  # it allows no subclasses
            twin, make = cls(original.__name__, (), members), original
        twin._make = adapter(make)  # type: ignore[attr-defined]
        return twin

    def __call__(cls, /, *arguments: Any, **named: Any) -> Any:
        return vars(cls).get("_make", super().__call__)(*arguments, **named)  # a subclass has its own arguments

    def __subclasscheck__(cls, kind: Any) -> bool:
        return issubclass(kind, vars(cls).get("_original", ())) or super().__subclasscheck__(kind)

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(type(value), cls)
