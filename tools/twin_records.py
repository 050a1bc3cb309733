"""A stand-in and a real list of the same random records, which get the same random edits."""

from __future__ import annotations

import copy
import enum
import math
import pickle
import random
import struct
from multiprocessing.context import set_spawning_popen
from pathlib import PurePath
from typing import Any, Iterator
from unittest import mock

import numpy as np

from lightcoco._containers import FreshList, SharedList, keeper


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Name(str):
    pass


# Neighbours are mostly equal to `==`, and yet not the same.
LEAVES = [None, 0, False, 0.0, -0.0, 1, True, 1.0, np.float64(1), np.float32(1), np.int64(1), np.int32(-1), -(2**63)]
LEAVES += ["", b"", "é", "\ud800", "😀", "a", b"a", Colour.RED, Colour.BLUE, (), math.nan, math.inf]
ODD_LEAVES = [1 + 0j, 2**70, float(2**70), Name("é"), PurePath("a"), list, np.uint8(1), frozenset([1])]
KEYS = ["id", "a", "b", 0, False, 0.0, -0.0, 1, True, 1.0, b"a", None, (1,), (True,), Colour.RED]
DTYPES = ["f8", "i8", "u1", "?", ">f4", "c8", "S2", "U1", "M8[s]", "O", [("x", "i4")]]
SHAPES = [(), (0,), (1,), (4,), (2, 2), (2, 3)]
COUNT = 60


def leaf(draw: random.Random) -> Any:
    if draw.random() < 0.01:
        return draw.choice(["x", "é"]) * 5000
    return draw.choice(ODD_LEAVES if draw.random() < 0.02 else [*LEAVES, draw.random(), draw.getrandbits(40)])


def tree(draw: random.Random, depth: int = 1) -> Any:
    kind = draw.choice([list, dict, tuple, np.ndarray, *[None] * (2 * depth)])
    if kind is None:
        return leaf(draw)
    if kind is np.ndarray:
        return np.zeros(draw.choice(SHAPES), draw.choice(DTYPES if draw.random() < 0.05 else DTYPES[:4]))
    parts = [tree(draw, depth + 1) for _ in range(draw.randrange(5))]
    return dict(zip(draw.sample(KEYS, 4), parts)) if kind is dict else kind(parts)


class Records:
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def __len__(self) -> int:
        return COUNT

    def __getitem__(self, index: int) -> Any:
        draw = random.Random(self.seed * COUNT + range(COUNT)[index])
        parts = [tree(draw) for _ in range(3)]
        return dict(zip(KEYS, parts)) if index % 2 else parts


def containers_in(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) not in seen and type(value) in (list, dict, tuple, np.ndarray):
        if type(value) is not tuple:
            seen.add(id(value))
            yield value
        for part in () if type(value) is np.ndarray else value.values() if type(value) is dict else value:
            yield from containers_in(part, seen)


def some_part(record: Any, draw: random.Random) -> Any:
    return draw.choice(list(containers_in(record, set())))


def edit_array(array: np.ndarray, draw: random.Random) -> None:
    how = draw.randrange(30)
    if how == 0:
        array.flags.writeable = False
    elif array.size and array.flags.writeable:
        array.flat[draw.randrange(array.size)] = -0.0 if array.dtype.kind in "fc" else 1


def edit(root: Any, draw: random.Random, other: Any = None) -> None:
    """One change at any depth. Some only put an equal value in place. `other` is something to put in."""
    target = some_part(root, draw)
    if type(target) is np.ndarray:
        return edit_array(target, draw)
    places, how = list(target) if type(target) is dict else range(len(target)), draw.randrange(8)
    if not places or how == 0 or other is not None:
        new = tree(draw) if other is None else other
        return target.update({draw.choice(KEYS): new}) if type(target) is dict else target.append(new)
    place = draw.choice(places)
    value = target[place]
    if how == 1:
        del target[place]
    elif how == 2:  # another order, and perhaps an equal key of another type
        del target[place]
        if type(target) is dict:
            target[draw.choice([key for key in KEYS if key == place] or [place])] = value
        else:
            target.append(value)
    elif how == 3:
        target[place] = target[draw.choice(places)]
    elif type(value) in (list, tuple):
        target[place] = draw.choice([list, tuple])(value)
    elif type(value) is np.ndarray:
        target[place] = np.zeros(value.shape, draw.choice(DTYPES)) if how == 4 else value.copy()
    elif how == 7 and draw.random() < 0.2:
        target[place] = set(draw.sample(range(90), draw.randrange(9)))
    else:
        equal = [
            each for each in LEAVES if type(value) in (int, float, bool) and type(each) is not tuple and each == value
        ]
        target[place] = draw.choice(equal) if equal and how > 4 else leaf(draw)


def exactly(value: Any, seen: dict[int, Any] | None = None) -> Any:
    """All that a program can tell about a value, including which of its parts are one object."""
    kind, seen = type(value), {} if seen is None else seen
    if isinstance(value, (list, dict, np.ndarray)):
        if id(value) in seen:
            return seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if kind is np.ndarray:
        content = exactly(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return value.dtype.descr, value.shape, value.flags.writeable, content
    if isinstance(value, dict):
        return dict, [(exactly(key), exactly(part, seen)) for key, part in value.items()]
    if isinstance(value, (list, tuple)):
        return isinstance(value, list), [exactly(part, seen) for part in value]
    return kind, struct.pack("d", value) if kind is float else repr(value)


def as_a_worker_gets_it(value: Any) -> Any:
    set_spawning_popen(mock.Mock(spec=[]))
    try:
        return pickle.loads(pickle.dumps(value, 5))
    finally:
        set_spawning_popen(None)


def has_read_only_array(value: Any) -> bool:
    return any(type(part) is np.ndarray and not part.flags.writeable for part in containers_in(value, set()))


def step(records: Any, kept: list[Any], draw: random.Random) -> Any:
    how, index = draw.random(), draw.randrange(COUNT)
    if how < 0.45:
        edit(records[index], draw)
    elif how < 0.47:  # a part of another record, or all of it
        edit(records[index], draw, some_part(records[draw.randrange(COUNT)], draw))
    elif how < 0.55:
        kept.append(some_part(records[index], draw))
    elif how < 0.65 and kept:
        edit(kept.pop(draw.randrange(len(kept))), draw)
    else:
        return exactly(records[index])
    return None


def play(seed: int) -> None:
    draw = random.Random(seed)
    with mock.patch.object(keeper, "_YOUNG_BYTES", draw.choice([0, 3000, 20_000])):
        ours, real = (SharedList.over(Records(seed)), []), (list(Records(seed)), [])
        for number in range(600):
            assert step(*ours, random.Random(seed << 10 | number)) == step(*real, random.Random(seed << 10 | number))
            how = draw.randrange(100)
            if how == 0:
                ours[0]._slots.tables[0].sweep()
            elif how == 1:
                ours[0]._slots.tables[0].share_edits(np.copy)
            elif how == 2:
                assert exactly(ours) == exactly(real)
            elif how == 3 and not has_read_only_array(real):  # numpy's own copy of one is writeable
                ours, real = map(draw.choice([copy.deepcopy, as_a_worker_gets_it]), (ours, real))
        assert exactly(ours) == exactly(real)
        assert [len(each) for each in FreshList(ours[0])] == list(map(len, real[0]))
