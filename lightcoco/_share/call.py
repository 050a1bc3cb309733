"""One call of a shared function: what it is given, and what counts as its result."""

from __future__ import annotations

import inspect
import sys
import types
from functools import partial
from typing import Any, Callable, NamedTuple, Protocol, Sequence

from lightcoco._base.paths import PathLike
from lightcoco._share.containers import graph
from lightcoco._share.containers.keeper import Keeper
from lightcoco._share.fingerprint import Fingerprint, closure_of, is_importable, module_of
from lightcoco._share.owner import attributes_held_elsewhere, attributes_of, is_owner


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
        is_bound = inspect.ismethod(function)
        if is_bound:
            function, arguments = function.__func__, (function.__self__, *arguments)
        self.function, self.arguments, self.named, self.options = function, arguments, named, options
        self.name = f"{module_of(function)}.{getattr(function, '__qualname__', type(function).__qualname__)}"
        self.owner = arguments[0] if arguments and is_owner(arguments[0], function, is_bound) else None
        if self.owner is not None and function.__name__ == "__init__":
            self.name = f"{module_of(type(self.owner))}.{type(self.owner).__qualname__}"

    def run(self) -> Any:
        return self.function(*self.arguments, **self.named)

    def compare(self) -> None:
        """Work out `digest`, `code` and `given`. Raises if something does not pickle."""
        function, is_plain = self.function, inspect.isfunction(self.function)
        self.code = Fingerprint(function.__code__ if is_plain else None).digest
        self._held_elsewhere = set() if self.owner is None else attributes_held_elsewhere(self.owner)
        self._inputs = self._fingerprint_inputs()
        self._attributes = {} if self.owner is None else self._fingerprint_attributes()
        self.given = [*self._inputs.objects, *(part for each in self._attributes.values() for part in each.objects)]
        attributes = [(name, each.digest) for name, each in self._attributes.items()]
        constants = _constants_named_by(function) if is_plain and self.options.unasked else None
        code = self.code if self.name.endswith("<lambda>") else None  # a lambda has nothing else to be known by
        names = [self.name, getattr(function, "__qualname__", None), code]
        manner = [self.options.unasked, not self.options.effects]
        self.digest = Fingerprint([names, manner, self._inputs.digest, attributes, constants]).digest

    def _fingerprint_inputs(self) -> Fingerprint:
        function = self.function
        inner = closure_of(function) if inspect.isfunction(function) else function
        owner = () if self.owner is None else (self.owner,)
        return Fingerprint([inner, [*map(type, owner)], self.arguments, self.named], owner)

    def _fingerprint_attributes(self) -> dict[str, Fingerprint]:
        return {name: Fingerprint(value, (self.owner,)) for name, value in attributes_of(self.owner).items()}

    def changed_input(self) -> str | None:
        """What the builder has changed that the ranks have their own of, and would not see changed."""
        if not _still_has(self._inputs.digest, self._fingerprint_inputs):
            return "an argument, or a variable of its closure"
        names = sorted(self._held_elsewhere.intersection(self._edited_attributes()))
        return f"self.{names[0]}, which something else refers to as well" if names else None

    def _edited_attributes(self) -> list[str]:
        return [
            name
            for name, was in self._attributes.items()
            if not _still_has(was.digest, partial(Fingerprint, was.value, (self.owner,)))
        ]

    def borrowed_records(self) -> int:
        """How many records of mapped arguments are in use. Any that the result holds would come back as copies."""
        keepers = {id(each): each for each in self.given if type(each) is Keeper}.values()
        for keeper in keepers:
            keeper.sweep()
        return sum(len(keeper.held) for keeper in keepers)

    def links(self) -> dict[int, Any]:
        """The objects that each rank has already, by id. An attribute of `self` that was edited is not among them."""
        edited = [part for name in self._edited_attributes() for part in self._attributes[name].objects[1:]]
        gone = set(map(id, graph.mutable_among(edited))).difference(map(id, self._inputs.objects))
        links: dict[int, Any] = {}
        for module in self.modules() if self.options.unasked else ():  # only then are they known to be unchanged
            places = [(name, each) for name, each in vars(module).items() if type(each) in (list, dict, set, object)]
            home = module.__name__.replace("__mp_main__", "__main__")
            links.update({id(each): ("global", (home, name)) for name, each in places if not name.startswith("__")})
        for place, each in enumerate(self.given):
            if id(each) not in gone and not _needs_no_link(each):
                links[id(each)] = ("given", place)
        return links

    def modules(self) -> list[types.ModuleType]:
        """The builder's own: where it is written, and where the class of `self` is."""
        homes = [inspect.unwrap(self.function), getattr(self.function, "func", None), self.owner]
        names = {getattr(each, "__module__", None) for each in homes}
        return [sys.modules[name] for name in names if name in sys.modules]


def _needs_no_link(value: Any) -> bool:
    return graph.is_value(value) and (not callable(value) or is_importable(value))


def _still_has(digest: str, fingerprint: Callable[[], Fingerprint]) -> bool:
    try:
        return fingerprint().digest == digest
    except Exception:  # it pickled before, so it has changed
        return False


def _constants_named_by(function: Any) -> list[tuple[str, Any]]:
    names, scope = function.__code__.co_names, function.__globals__
    return [(name, scope[name]) for name in names if type(scope.get(name)) in (bool, int, float, str)]
