"""Joining what several datasets have beside their two tables."""

from __future__ import annotations

import json
from collections import defaultdict
from functools import partial
from itertools import count
from typing import Any, Callable, Collection, Sequence

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError, shown
from lightcoco._convert.sources.members import FIELDS, TRACKS, VIDEOS, JoinedMembers, canonical
from lightcoco._kernel import dumps
from lightcoco._store.block import Record
from lightcoco._store.document import Members
from lightcoco._store.hazards import respelled_orphans
from lightcoco._store.ids import respelled
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store, by_id, usable_categories
from lightcoco._tools.choice import unlisted
from lightcoco._tools.reading import is_panoptic, marked_tally
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.categories import refuse_other_keypoints, unite
from lightcoco._tools.reshape.renumber import Renumbering
from lightcoco._tools.reshape.rewrite import Rewrite

_UNLISTED = "\0unlisted"  # a key that marks an entry as made up


class MergeInput(Rewrite):
    """One of the datasets that are merged."""

    def __init__(self, name: str, store: Store) -> None:
        super().__init__(store)
        self.name = name
        self.keys = dict.fromkeys(store.member_keys)  # of the top-level values that it contributes
        self.new_ids: references.NewIds = {}  # of the other lists
        self.renumberings: dict[str, Renumbering] = {}  # by table
        self.displaced: dict[str, Any] = {}  # its top-level values that an earlier input's override

    def all_new_ids(self) -> references.NewIds:
        return {**self.new_ids, **{self.store.key_of(table): ids for table, ids in self.renumberings.items()}}

    def member(self, key: str) -> Any:
        return references.followed(self.store.member(key), self.all_new_ids())

    def refuse_annotations(self, marks: Any, field: str, complaint: str) -> None:
        marks = marks & self.keep["annotations"]
        if marks.any():
            raise LightCocoError(f"{self.name}: {marked_tally(self.store, 'annotations', field, marks)} {complaint}")


def join_categories(inputs: Sequence[MergeInput]) -> list[Any]:
    """Categories are matched by name. Those that share a name in one input are matched by their whole entries."""
    ambiguous = _ambiguous_names(inputs)

    def match(category: Record) -> str:
        return canonical(category) if _name(category) in ambiguous else _name(category)

    def absorb(kept: Record, category: Record, each: MergeInput) -> None:
        refusal = f"{each.name}: cannot join an earlier input's {shown(kept.get('name'))} and this one's"
        if unite(kept, category, refusal):
            each.displaced.setdefault("categories", []).append(category)

    lists: list[Any] = [each.store.member("categories") if each.store.categories else [] for each in inputs]
    joined = _join_entries("categories", inputs, lists, match, absorb)
    ids = by_id(joined)
    for each in inputs:
        refuse_other_keypoints(each, ids, each.new_ids.get("categories", {}))
    if ambiguous and len(joined) > len(lists[0]):
        names = ", ".join(sorted(ambiguous)[:3])
        log.warn(f"several categories are named {names}. They are kept apart.")
    return joined


def _ambiguous_names(inputs: Sequence[MergeInput]) -> set[str]:
    """The names that several categories of one input have. Any other input with such a name must have the same ones."""
    namesakes: list[dict[str, list[Record]]] = [defaultdict(list) for _ in inputs]
    for each, by_name in zip(inputs, namesakes):
        for category in each.store.categories_by_id.values():
            by_name[_name(category)].append(category)
    ambiguous = {name for by_name in namesakes for name, categories in by_name.items() if len(categories) > 1}
    first: dict[str, tuple[MergeInput, set[str]]] = {}
    for each, by_name in zip(inputs, namesakes):
        for name in filter(ambiguous.__contains__, by_name):
            entries = set(map(canonical, by_name[name]))
            earlier, expected = first.setdefault(name, (each, entries))
            if entries != expected:
                raise LightCocoError(
                    f"{earlier.name} and {each.name}: several categories are named {name}, and the two files' entries "
                    "differ, so it is not known which are the same. Name each with `lightcoco subset --rename ID=NAME`."
                )
    return ambiguous


def refuse_stray_ids(inputs: Sequence[MergeInput], joined: list[Any]) -> None:
    """Refuse an id that means nothing in its own file, but would silently get the meaning that it has in another.

    One that differs by its quotes would get it from a later repair.
    """
    ids, cure = by_id(joined), "Run `lightcoco subset --repair` on this file first, or --drop-invalid."

    def would_stray(each: MergeInput, key: Any) -> bool:
        other = respelled(key)
        return other in each.new_ids.get("categories", {}) if other in each.store.categories_by_id else other in ids

    for each in inputs:
        each.refuse_annotations(
            unlisted(each.store, ids.__contains__),
            "segments_info" if is_panoptic(each.store) else "category_id",
            "is not in this file's categories, and would become a class of another input. Add the category, or remove "
            "the annotations.",
        )
        marks = unlisted(each.store, partial(would_stray, each))
        each.refuse_annotations(marks, "category_id", f"differs by quotes from a category's id. {cure}")
        for block in each.store.scan() if each.store.images.count else ():
            for _, key in respelled_orphans(block):
                if any(other.store.image_row(key) is not None for other in inputs if other is not each):
                    raise LightCocoError(f"{each.name}: an image_id differs by quotes from the id {shown(key)}. {cure}")


def refuse_unlisted_ids(inputs: Sequence[MergeInput], members: Members, key: str) -> None:
    """As `refuse_stray_ids`, for the ids of another top-level list, such as `attributes`."""
    text, (field,) = members.get(key), FIELDS[key]
    if not isinstance(text, (bytes, memoryview)):
        return
    differing = [each for each in inputs if key not in each.keys or each.store.member_text(key) != text]
    ids = by_id(json.loads(bytes(text))) if differing else {}
    for each in differing:
        own = by_id(each.store.member(key))
        for where, record in () if ids.keys() <= own.keys() else references.referrers(each, field):
            value = record.get(field, [])
            for id in value if isinstance(value, list) else [value]:
                if not isinstance(id, (list, dict)) and id in ids and id not in own:
                    raise LightCocoError(
                        f"{each.name}: in {where}, the record with id {shown(record.get('id'))} has {field} "
                        f"{shown(id)}. This file's {key} lack that id, so it would mean another input's. Add the entry."
                    )


def join_members(inputs: Sequence[MergeInput], apart: Collection[str]) -> Members:
    """The JSON of each top-level value. The caller replaces the tables and the categories, keeping the key order.

    `apart` names the lists, of videos or tracks, whose ids two inputs must not share.
    """
    holders: dict[str, list[MergeInput]] = {}
    for each in inputs:
        for key in each.keys:
            holders.setdefault(key, []).append(each)
    members: Members = {key: having[0].store.member_text(key) for key, having in holders.items()}
    for key in {**FIELDS, **holders}:
        if key in (*inputs[0].table_keys, "categories"):
            continue
        having = holders.get(key, [])
        if key in apart and (entries := _keep_apart(key, inputs)):
            members[key] = dumps(entries)
        elif any(
            each.store.member_text(key) != members[key] or references.mentions(each.store, key, each.all_new_ids())
            for each in having
        ):
            members[key] = dumps(_join_member(key, having))
    return members


def _keep_apart(key: str, inputs: Sequence[MergeInput]) -> list[Any]:
    """Give new ids to the videos or tracks whose ids are taken, listed or not. Returns the joined list."""
    in_use, lists = [references.used_ids(each, key) for each in inputs], []
    for each, used in zip(inputs, in_use):
        value = each.member(key) if key in each.keys else None
        entries, listed = value if isinstance(value, list) else [], by_id(value)
        lists.append([*entries, *({"id": id, _UNLISTED: True} for id in used if id not in listed)])
    joined = _join_entries(key, inputs, lists, canonical, in_use=in_use)
    return [entry for entry in joined if not (isinstance(entry, dict) and _UNLISTED in entry)]


def _join_member(key: str, inputs: Sequence[MergeInput]) -> Any:
    values = [each.member(key) for each in inputs]
    fields = {field for each in inputs for table in TABLES for field in each.store.table(table).fields}
    keeps_ids = key in (*VIDEOS, *TRACKS)
    is_referred_to = key in FIELDS or not fields.isdisjoint(references.fields_of(key))
    if is_referred_to and not keeps_ids and all(isinstance(value, list) for value in values):
        return _join_entries(key, inputs, values, canonical)
    joined = JoinedMembers()
    for each, value in zip(inputs, values):
        each.displaced.update(joined.add({key: value}))
    if _repeats(joined.values[key]) > sum(map(_repeats, values)):
        if keeps_ids:
            raise LightCocoError(f"the inputs' {key} have different entries with one id. Leave out --same-videos.")
        log.warn(
            f"different entries of {shown(key)} now share an id. They keep it, as it is not known what refers to them."
        )
    return joined.values[key]


def _join_entries(
    key: str,
    inputs: Sequence[MergeInput],
    lists: list[list[Any]],
    match: Callable[[Record], str],
    absorb: Callable[[Record, Record, MergeInput], None] | None = None,
    in_use: Sequence[Collection[Any]] = (),
) -> list[Any]:
    """An entry that matches an earlier input's takes its id. Any other keeps its own, if that is free.

    Entries that two inputs both have `in_use` are never joined: a bare `{"id": 1}` does not show that they are one.
    """
    tables = list(map(by_id, lists))
    ids = set().union(*tables)
    numbers = count(int(max(filter(_is_whole, ids), default=0)) + 1)

    def unused(old: Any) -> Any:
        candidates = (f"{old}-{number}" if isinstance(old, str) else number for number in numbers)
        return next(new for new in candidates if new not in ids and new not in taken)

    joined, taken = list(lists[0]), set(tables[0])
    known = {match(entry): entry for entry in tables[0].values()}
    without_ids = set(map(canonical, _without_ids(lists[0])))
    in_use = in_use or [()] * len(inputs)
    busy = set(in_use[0])
    for each, entries, table, used in zip(inputs[1:], lists[1:], tables[1:], in_use[1:]):
        changes = each.new_ids[key] = {}
        for old, entry in table.items():
            kept = known.get(matched := match(entry))
            if kept is None or (old in used and kept["id"] in busy):
                new = unused(old) if old in taken else old
                kept = known[matched] = {**entry, "id": new}
                joined.append(kept)
                taken.add(new)
            elif absorb:
                absorb(kept, entry, each)
            if kept["id"] is not old and kept["id"] != old:  # NaN differs from itself
                changes[old] = kept["id"]
        busy.update(changes.get(old, old) for old in used)
        others = [entry for entry in _without_ids(entries) if canonical(entry) not in without_ids]
        without_ids.update(map(canonical, others))
        joined += others
    return joined


def _without_ids(entries: list[Any]) -> list[Any]:
    usable = usable_categories(entries)
    return [entry for index, entry in enumerate(entries) if index not in usable]


def _repeats(value: Any) -> int:
    return len(usable_categories(value)) - len(by_id(value))


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())


def _name(category: Record) -> str:
    """A category without a name matches only one that has none either, and the same id."""
    return canonical(category["name"]) if "name" in category else f"id {canonical(category['id'])}"
