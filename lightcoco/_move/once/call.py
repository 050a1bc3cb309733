"""One call of a shared function: what it is given, and what counts as its result.

The `self` of a method is the call's owner. Its attributes are a part of the result.
"""

from __future__ import annotations

import inspect
import os
from functools import partial
from typing import Any, Callable, Generic, Iterable, NamedTuple, Sequence

from lightcoco._base.introspection import is_importable, module_of
from lightcoco._base.paths import PathLike
from lightcoco._containers import Keeper, graph, references
from lightcoco._move.holders import slots_of
from lightcoco._move.moving import Report
from lightcoco._move.once.inputs import Given, closure_of, digest_of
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
        self.box: list[Any] = []  # for the result. A variable would count as one of its owners
        self.report = Report()
        self.forget_inputs()

    def run(self) -> Any:
        return self.function(*self.arguments, **self.named)

    def is_listed(self, value: Any) -> bool:
        """Whether the caller gets a list of what the function has returned."""
        return inspect.isgenerator(value) and not self.options.unasked

    def set_result(self, value: Any, attributes: Iterable[tuple[str, Any]]) -> None:
        self.box[:] = [value]
        slots = slots_of(type(self.owner))
        for name in slots.keys() & attributes_of(self.owner):
            slots[name].__delete__(self.owner)
        getattr(self.owner, "__dict__", {}).clear()
        for name, attribute in attributes:
            if name in slots:
                slots[name].__set__(self.owner, attribute)
            else:
                vars(self.owner)[name] = attribute

    def forget_inputs(self) -> None:
        """Drop what `compare` refers to, since a container that has an unknown owner cannot be moved."""
        self.existing: list[Any] = []  # the objects that each rank has already, in the same order in all
        self.scope = Scope("", ())
        self._given: list[Given] = []
        self._arguments: list[Any] = []  # the objects in them
        self._attributes: list[Given] = []

    def compare(self) -> None:
        """Work out what the call is given. Raises if something does not pickle.

        `digests` has all of it, by name. `key` tells this call from the builder's others, and outlasts an edit to code.
        """
        function = self.function
        owner = () if self.owner is None else (self.owner,)
        self._held_elsewhere = _attributes_held_elsewhere(self.owner)
        arguments = Given("an argument, or a variable of its closure", self._arguments_now, owner)
        values = attributes_of(self.owner)
        self._attributes = [Given(f"self.{name}", partial(values.get, name), owner) for name in values]
        self._arguments = arguments.objects
        own = [arguments, *self._attributes]
        roots = [function, *(part for each in own for part in each.objects)]
        self.scope = Scope(module_of(type(self.owner) if owner else function), roots)
        self._given = [*own, *self.scope.variables, Given("the working directory", os.getcwd)]
        self.existing = [part for each in self._given for part in each.objects]
        code = digest_of(function.__code__ if inspect.isfunction(function) else None)
        self.digests: dict[str, Any] = {"the function's code": code}
        for each in self._given:
            self.digests.setdefault(each.name, []).append(each.digest)  # two globals may go by one name
        self.digests["the code that it calls"] = self.scope.code_digest
        # A lambda has nothing but its code to be known by.
        names = [self.name, getattr(function, "__qualname__", None), self.name.endswith("<lambda>") and code]
        self.key = digest_of([names, self.options.unasked, [(each.name, each.digest) for each in own]])

    def _arguments_now(self) -> list[Any]:
        inner = closure_of(self.function) if inspect.isfunction(self.function) else self.function
        return [inner, type(self.owner), self.arguments, self.named]

    def first_change(self) -> str | None:
        """What the builder has changed that the other ranks have their own of, and would not see changed."""
        for each in self._given:
            if each not in self._attributes and each.has_changed():
                return each.name
            if each.name in self._held_elsewhere and each.has_changed():
                return f"{each.name}, which something else refers to as well"
        return self.scope.first_rebound()

    def borrowed_records(self) -> int:
        """How many records of mapped arguments are in use. Any that the result holds would come back as copies."""
        keepers = {id(each): each for each in self.existing if type(each) is Keeper}.values()
        for keeper in keepers:
            keeper.sweep()
        return sum(len(keeper.held) for keeper in keepers)

    def links(self) -> dict[int, Any]:
        """The objects that each rank has already, by id. An attribute of `self` that was edited is not among them."""
        edited = [part for each in self._attributes if each.has_changed() for part in each.objects[1:]]
        gone = set(map(id, graph.mutable_among(edited))).difference(map(id, self._arguments))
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
    held = [name for name in attributes if references.private_parts([attributes[name]], 2, {id(owner)}) is None]
    return {f"self.{name}" for name in held}
