"""One call of a shared function: what it is given, and what counts as its result.

The `self` of a method is the call's owner. Its attributes are a part of the result.
"""

from __future__ import annotations

import inspect
import os
from typing import Any, Callable, Generic, NamedTuple, Sequence

from lightcoco._base.introspection import is_importable, module_of
from lightcoco._base.paths import PathLike
from lightcoco._containers import Keeper, graph, references
from lightcoco._move.holders import slots_of
from lightcoco._move.moving import Report
from lightcoco._move.once.digests import ValueDigest, closure_of
from lightcoco._move.once.scope import Scope
from lightcoco._move.result.writer import links_to
from lightcoco._move.turns import Turn

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class ShareOptions(NamedTuple):
    cache: bool = False
    depends_on: Sequence[PathLike] = ()
    # The user has not vouched for the builder. So a random draw is a doubt, and only what `move` would take is mapped.
    unasked: bool = False
    label: str = ""  # its name in messages about memory
    on_mapped: Callable[[Turn, Report], None] | None = None


class Call:
    def __init__(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any], options: ShareOptions) -> None:
        is_bound = inspect.ismethod(function)
        if is_bound:
            function, arguments = function.__func__, (function.__self__, *arguments)
        self.function, self.arguments, self.named, self.options = function, arguments, named, options
        self.name = f"{module_of(function)}.{getattr(function, '__qualname__', type(function).__qualname__)}"
        self.owner = arguments[0] if arguments and _is_owner(arguments[0], function, is_bound) else None
        if self.owner is not None and function.__name__ == "__init__":
            self.name = f"{module_of(type(self.owner))}.{type(self.owner).__qualname__}"
        self.label = options.label or self.name
        self.forget_inputs()

    def run(self) -> Any:
        return self.function(*self.arguments, **self.named)

    def is_listed(self, value: Any) -> bool:
        """Whether the caller gets a list of what the function has returned."""
        return inspect.isgenerator(value) and not self.options.unasked

    def forget_inputs(self) -> None:
        """Drop what `compare` refers to, since a container that has an unknown owner cannot be moved."""
        self.existing: list[Any] = []  # the objects that each rank has already, in the same order in all
        self._inputs = ValueDigest(None)
        self._attributes: dict[str, ValueDigest] = {}
        self.scope = Scope("", ())

    def compare(self) -> None:
        """Work out `digest`, `code`, `scope` and `existing`. Raises if something does not pickle."""
        function, self._directory = self.function, os.getcwd()
        self.code = ValueDigest(function.__code__ if inspect.isfunction(function) else None).digest
        self._held_elsewhere = set() if self.owner is None else _attributes_held_elsewhere(self.owner)
        self._inputs = self._digest_inputs()
        self._attributes = {} if self.owner is None else self._digest_attributes()
        existing = [*self._inputs.objects, *(part for each in self._attributes.values() for part in each.objects)]
        self.scope = Scope(module_of(function if self.owner is None else type(self.owner)), [function, *existing])
        self.existing = [*existing, *(part for each in self.scope.variables for part in each.contents.objects)]
        attributes = [(name, each.digest) for name, each in self._attributes.items()]
        code = self.code if self.name.endswith("<lambda>") else None  # a lambda has nothing else to be known by
        names = [self.name, getattr(function, "__qualname__", None), code]
        self.digest = ValueDigest([names, self.options.unasked, self._inputs.digest, attributes]).digest

    def parts(self) -> dict[str, list[str]]:
        """The digests that tell ranks apart, by what a user would call them."""
        found = {"an argument, or a variable of its closure": [self._inputs.digest]}
        found.update({f"self.{name}": [each.digest] for name, each in self._attributes.items()})
        for name, digest in self.scope.digests:
            found.setdefault(name, []).append(digest)
        return {**found, "the working directory": [self._directory]}

    def _digest_inputs(self) -> ValueDigest:
        function = self.function
        inner = closure_of(function) if inspect.isfunction(function) else function
        owner = () if self.owner is None else (self.owner,)
        return ValueDigest([inner, [*map(type, owner)], self.arguments, self.named], owner)

    def _digest_attributes(self) -> dict[str, ValueDigest]:
        return {name: ValueDigest(value, (self.owner,)) for name, value in attributes_of(self.owner).items()}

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
            return self._digest_inputs().digest == self._inputs.digest
        except Exception:  # they pickled before, so they have changed
            return False

    def _edited_attributes(self) -> list[str]:
        return [name for name, was in self._attributes.items() if not was.still_holds()]

    def borrowed_records(self) -> int:
        """How many records of mapped arguments are in use. Any that the result holds would come back as copies."""
        keepers = {id(each): each for each in self.existing if type(each) is Keeper}.values()
        for keeper in keepers:
            keeper.sweep()
        return sum(len(keeper.held) for keeper in keepers)

    def links(self) -> dict[int, Any]:
        """The objects that each rank has already, by id. An attribute of `self` that was edited is not among them."""
        edited = [part for name in self._edited_attributes() for part in self._attributes[name].objects[1:]]
        gone = set(map(id, graph.mutable_among(edited))).difference(map(id, self._inputs.objects))
        gone.update(id(each) for each in self.existing if _needs_no_link(each))
        return {key: link for key, link in links_to(self.existing).items() if key not in gone}


def _needs_no_link(value: Any) -> bool:
    return graph.is_value(value) and (not callable(value) or is_importable(value))


def _has_only_attributes(kind: type) -> bool:
    """False of a subclass of list, say, which has items too."""
    written_in_python = (each.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for each in kind.__mro__[:-1])
    return all(is_python or each is Generic for each, is_python in zip(kind.__mro__, written_in_python))


def is_made_by_init(kind: Any) -> bool:
    """Whether calling this is no more than calling `__init__` on an empty object."""
    return (
        isinstance(kind, type)
        and type(kind).__call__ is type.__call__
        and kind.__new__ in (object.__new__, Generic.__new__)
        and inspect.isfunction(kind.__init__)  # type: ignore[misc]
        and _has_only_attributes(kind)
    )


def _is_owner(first: Any, function: Any, is_bound: bool) -> bool:
    if not inspect.isfunction(function) or not graph.mutable_among([first]) or not _has_only_attributes(type(first)):
        return False
    original = inspect.unwrap(function)
    members = (vars(kind).get(function.__name__) for kind in type(first).__mro__)
    is_member = any(inspect.isfunction(each) and inspect.unwrap(each) is original for each in members)
    return is_bound or is_member or next(iter(inspect.signature(function).parameters), None) == "self"


def attributes_of(owner: Any) -> dict[str, Any]:
    slots = {name: getattr(owner, name) for name in slots_of(type(owner)) if hasattr(owner, name)}
    return {**getattr(owner, "__dict__", {}), **slots}


def _attributes_held_elsewhere(owner: Any) -> set[str]:
    """Those that something besides `owner` refers to, at any depth."""
    attributes = attributes_of(owner)
    return {name for name in attributes if references.private_parts([attributes[name]], 2, {id(owner)}) is None}


def set_attributes(owner: Any, attributes: Sequence[tuple[str, Any]]) -> None:
    slots = slots_of(type(owner))
    for name in filter(lambda name: hasattr(owner, name), slots):
        slots[name].__delete__(owner)
    getattr(owner, "__dict__", {}).clear()
    for name, value in attributes:
        if name in slots:
            slots[name].__set__(owner, value)
        else:
            vars(owner)[name] = value
