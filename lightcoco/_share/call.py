"""One call of a shared function: what it is given, and what counts as its result."""

from __future__ import annotations

import inspect
import sys
import types
from typing import Any, Callable, NamedTuple, Protocol, Sequence

from lightcoco._base.paths import PathLike
from lightcoco._share.containers import graph
from lightcoco._share.fingerprint import Fingerprint, closure_of, is_importable, module_of


class Effects(Protocol):
    """Side effects of a builder, which every rank needs."""

    def before(self) -> Any: ...

    def after(self, before: Any) -> Any: ...

    def replay(self, captured: Any) -> None: ...


class Options(NamedTuple):
    cache: bool = False
    depends_on: Sequence[PathLike] = ()
    unasked: bool = False
    in_place: Callable[[str], None] | None = None
    effects: Effects | None = None


class Call:
    def __init__(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any], options: Options) -> None:
        if inspect.ismethod(function):
            function, arguments = function.__func__, (function.__self__, *arguments)
        self.function, self.arguments, self.named, self.options = function, arguments, named, options
        self.name = f"{module_of(function)}.{getattr(function, '__qualname__', type(function).__qualname__)}"
        self.owner = arguments[0] if arguments and _is_method(function, arguments[0]) else None

    def run(self) -> Any:
        return self.function(*self.arguments, **self.named)

    def compare(self) -> None:
        """Work out `digest`, `code` and `given`. Raises if something does not pickle."""
        function, is_plain = self.function, inspect.isfunction(self.function)
        self.code = Fingerprint(function.__code__ if is_plain else None).digest
        self._inputs = self._fingerprint_inputs()
        self._attributes = {} if self.owner is None else self._fingerprint_attributes()
        self.given = [*self._inputs.objects, *(part for each in self._attributes.values() for part in each.objects)]
        attributes = [(name, each.digest) for name, each in self._attributes.items()]
        constants = _constants_named_by(function) if is_plain and self.options.unasked else None
        code = self.code if self.name.endswith("<lambda>") else None  # a lambda has nothing else to be known by
        self.digest = Fingerprint([self.name, code, self._inputs.digest, attributes, constants]).digest

    def _fingerprint_inputs(self) -> Fingerprint:
        function = self.function
        inner = closure_of(function) if inspect.isfunction(function) else function
        owner = () if self.owner is None else (self.owner,)
        return Fingerprint([inner, [*map(type, owner)], self.arguments, self.named], owner)

    def _fingerprint_attributes(self) -> dict[str, Fingerprint]:
        return {name: Fingerprint(value, (self.owner,)) for name, value in attributes_of(self.owner).items()}

    def has_changed_inputs(self) -> bool:
        return not _still_has(self._inputs.digest, self._fingerprint_inputs)

    def links(self) -> dict[int, Any]:
        """The objects that each rank has already, by id. An attribute of `self` that was edited is not among them."""
        changed: set[int] = set()
        for each in self._attributes.values():
            value = each.objects[1:2]
            if value and not _still_has(each.digest, lambda: Fingerprint(each.value, (self.owner,))):  # noqa: B023
                changed.update(id(part) for part in graph.mutable_among(each.objects[1:]))
        changed.difference_update(map(id, self._inputs.objects))
        return {
            id(each): ("given", place)
            for place, each in enumerate(self.given)
            if id(each) not in changed and not (graph.is_value(each) and (not callable(each) or is_importable(each)))
        }

    def modules(self) -> list[types.ModuleType]:
        """The builder's own: where it is written, and where the class of `self` is."""
        homes = [inspect.unwrap(self.function), getattr(self.function, "func", None), self.owner]
        names = {getattr(each, "__module__", None) for each in homes}
        return [sys.modules[name] for name in names if name in sys.modules]


def _still_has(digest: str, fingerprint: Callable[[], Fingerprint]) -> bool:
    try:
        return fingerprint().digest == digest
    except Exception:  # it pickled before, so it has changed
        return False


def _is_method(function: Any, first: Any) -> bool:
    if not inspect.isfunction(function) or not graph.mutable_among([first]):
        return False
    original = inspect.unwrap(function)
    members = (vars(kind).get(function.__name__) for kind in type(first).__mro__)
    is_member = any(inspect.isfunction(each) and inspect.unwrap(each) is original for each in members)
    return is_member or next(iter(inspect.signature(function).parameters), None) == "self"


def _constants_named_by(function: Any) -> list[tuple[str, Any]]:
    names, scope = function.__code__.co_names, function.__globals__
    return [(name, scope[name]) for name in names if type(scope.get(name)) in (bool, int, float, str)]


def _slots_of(owner: Any) -> dict[str, Any]:
    members = (each for kind in type(owner).__mro__ if "__slots__" in vars(kind) for each in vars(kind).items())
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


def attributes_of(owner: Any) -> dict[str, Any]:
    slots = {name: getattr(owner, name) for name in _slots_of(owner) if hasattr(owner, name)}
    return {**getattr(owner, "__dict__", {}), **slots}


def set_attributes(owner: Any, attributes: Sequence[tuple[str, Any]]) -> None:
    slots = _slots_of(owner)
    for name in filter(lambda name: hasattr(owner, name), slots):
        slots[name].__delete__(owner)
    getattr(owner, "__dict__", {}).clear()
    for name, value in attributes:
        if name in slots:
            slots[name].__set__(owner, value)
        else:
            vars(owner)[name] = value
