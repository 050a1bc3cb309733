"""One call of a shared function: what it is given, and what counts as its result."""

from __future__ import annotations

import inspect
import os
from typing import Any, Callable, NamedTuple, Protocol, Sequence

from lightcoco._base.paths import PathLike
from lightcoco._share.containers import graph
from lightcoco._share.containers.keeper import Keeper
from lightcoco._share.fingerprint import Fingerprint, closure_of, is_importable, module_of
from lightcoco._share.owner import attributes_held_elsewhere, attributes_of, is_owner
from lightcoco._share.scope import Scope


class Effects(Protocol):
    """Runs in the child, around the builder. What `after` returns is mapped with the result."""

    def before(self) -> Any: ...

    def after(self, before: Any) -> Any: ...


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
        """Work out `digest`, `code`, `scope` and `given`. Raises if something does not pickle."""
        function, self._directory = self.function, os.getcwd()
        self.code = Fingerprint(function.__code__ if inspect.isfunction(function) else None).digest
        self._held_elsewhere = set() if self.owner is None else attributes_held_elsewhere(self.owner)
        self._inputs = self._fingerprint_inputs()
        self._attributes = {} if self.owner is None else self._fingerprint_attributes()
        self.given = [*self._inputs.objects, *(part for each in self._attributes.values() for part in each.objects)]
        self.scope = Scope(module_of(function if self.owner is None else type(self.owner)), [function, *self.given])
        self.given += [part for each in self.scope.variables for part in each.contents.objects]
        attributes = [(name, each.digest) for name, each in self._attributes.items()]
        code = self.code if self.name.endswith("<lambda>") else None  # a lambda has nothing else to be known by
        names = [self.name, getattr(function, "__qualname__", None), code]
        manner = [self.options.unasked, not self.options.effects]
        self.digest = Fingerprint([names, manner, self._inputs.digest, attributes]).digest

    def parts(self) -> dict[str, list[str]]:
        """The digests that tell ranks apart, by what a user would call them."""
        found = {"an argument, or a variable of its closure": [self._inputs.digest]}
        found.update({f"self.{name}": [each.digest] for name, each in self._attributes.items()})
        for name, digest in self.scope.digests:
            found.setdefault(name, []).append(digest)
        return {**found, "the working directory": [self._directory]}

    def _fingerprint_inputs(self) -> Fingerprint:
        function = self.function
        inner = closure_of(function) if inspect.isfunction(function) else function
        owner = () if self.owner is None else (self.owner,)
        return Fingerprint([inner, [*map(type, owner)], self.arguments, self.named], owner)

    def _fingerprint_attributes(self) -> dict[str, Fingerprint]:
        return {name: Fingerprint(value, (self.owner,)) for name, value in attributes_of(self.owner).items()}

    def changed_input(self) -> str | None:
        """What the builder has changed that the ranks have their own of, and would not see changed."""
        if not self._has_same_inputs():
            return "an argument, or a variable of its closure"
        if os.getcwd() != self._directory:
            return "the working directory"
        names = sorted(self._held_elsewhere.intersection(self._edited_attributes()))
        return f"self.{names[0]}, which something else refers to as well" if names else None

    def _has_same_inputs(self) -> bool:
        try:
            return self._fingerprint_inputs().digest == self._inputs.digest
        except Exception:  # they pickled before, so they have changed
            return False

    def _edited_attributes(self) -> list[str]:
        return [name for name, was in self._attributes.items() if not was.still_holds()]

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
        places = enumerate(self.given)
        return {
            id(each): ("given", place) for place, each in places if id(each) not in gone and not _needs_no_link(each)
        }


def _needs_no_link(value: Any) -> bool:
    return graph.is_value(value) and (not callable(value) or is_importable(value))
