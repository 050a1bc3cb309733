"""What lets a record go without pickling it. The kernel and plain Python agree, and neither overlooks an edit."""

import enum
import pickle
import random
import struct
import sys
from bisect import bisect_left
from pathlib import PurePath

import numpy as np
import pytest

from lightcoco._containers import SharedList, graph, keeper, references
from lightcoco._kernel import backend
from lightcoco._share import moving

compiled = pytest.mark.skipif(not hasattr(backend, "snapshot"), reason="the kernel is not compiled")
PLAIN = references._plain_snapshot, references._plain_is_untouched


class Colour(enum.Enum):
    RED = 1


class Name(str):
    pass


# Neighbours are mostly equal to `==`, and yet not the same.
LEAVES = [None, 0, False, 0.0, -0.0, 1, True, 1.0, np.float64(1), np.float32(1), 1 + 0j, 2**70, float(2**70)]
LEAVES += [float("nan"), -float("nan"), "", b"", "é", Name("é"), "a", b"a", PurePath("a"), Colour.RED, (), list]
KEYS = [0, False, 0.0, -0.0, 1, True, 1.0, "a", b"a", "b", None, Name("a"), (1,), (True,)]
DTYPES = ["f8", "i8", "u1", "?", ">f4", "c8", "S2", "U1", "M8[s]", "O", [("x", "i4")]]
SHAPES = [(), (0,), (1,), (4,), (2, 2), (2, 3)]
graph.mutable_among(LEAVES)  # which teaches it the types that no edit can reach


def tree(draw, depth=0):
    kind = draw.choice([list, dict, tuple, np.ndarray, *[None] * (2 * depth)])
    if kind is None:
        return draw.choice(LEAVES if draw.random() < 0.2 else LEAVES[:8])
    if kind is np.ndarray:
        return np.zeros(draw.choice(SHAPES), draw.choice(DTYPES if draw.random() < 0.2 else DTYPES[:4]))
    parts = [tree(draw, depth + 1) for _ in range(draw.randrange(4))]
    return dict(zip(draw.sample(KEYS[:12], 3), parts)) if kind is dict else kind(parts)


def record(seed):
    draw = random.Random(seed)
    return [tree(draw, 1) for _ in range(3)]


def containers_in(value):
    if type(value) in (list, dict, np.ndarray):
        yield value
    if type(value) in graph.BUILTIN:
        for part in value.values() if type(value) is dict else value:
            yield from containers_in(part)


def edit_array(array, draw):
    how = draw.randrange(3)
    if how == 0:
        array.flags.writeable = False
    elif how == 1:
        array.resize(array.shape[::-1] if array.ndim > 1 else (1, *array.shape), refcheck=False)
    elif array.size and array.flags.writeable:
        array.flat[draw.randrange(array.size)] = -0.0 if array.dtype.kind in "fc" else 1


def edit(root, draw):
    """One change at any depth. Some only put an equal value in place."""
    target = draw.choice(list(containers_in(root)))
    if type(target) is np.ndarray:
        return edit_array(target, draw)
    places, how = list(target) if type(target) is dict else range(len(target)), draw.randrange(7)
    if not places or how == 0:
        return target.update({draw.choice(KEYS): []}) if type(target) is dict else target.append([])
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
    else:
        equal = [leaf for leaf in LEAVES if isinstance(leaf, (int, float, str)) and leaf == value]
        target[place] = draw.choice(equal if equal and how > 4 else LEAVES)


def exactly(value, seen=None):
    """All that a program can tell about a record, including which of its parts are one object."""
    kind, seen = type(value), {} if seen is None else seen
    if kind in (list, dict, np.ndarray):
        if id(value) in seen:
            return seen[id(value)]
        seen[id(value)] = len(seen)
    if kind is np.ndarray:
        content = exactly(value.tolist()) if value.dtype.hasobject else value.tobytes()
        return value.dtype.descr, value.shape, value.flags.writeable, content
    if kind is dict:
        return kind, [(exactly(key), exactly(part, seen)) for key, part in value.items()]
    if kind in (list, tuple):
        return kind, [exactly(part, seen) for part in value]
    return kind, struct.pack("d", value) if kind is float else repr(value)


@pytest.fixture(params=["as installed", "plain"])
def either(request, monkeypatch):
    for name, function in zip(["snapshot", "is_untouched"], PLAIN if request.param == "plain" else ()):
        monkeypatch.setattr(references, name, function)


def test_a_record_is_untouched_only_if_nothing_tells_it_from_what_it_was(either):
    verdicts = []
    for seed in range(1500):
        held, before = {0: record(seed)}, exactly(record(seed))
        notes = references.snapshot(held[0], ())
        assert references.is_untouched(held, 0, notes) == bool(notes), seed
        edit(held[0], random.Random(seed))
        verdicts.append(references.is_untouched(held, 0, notes))
        assert exactly(held[0]) == before or not verdicts[-1], seed
        assert verdicts[-1] == PLAIN[1](held, 0, notes), seed
    assert 30 < sum(verdicts) < 500


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


@compiled
def test_snapshots_are_the_same_with_and_without_the_kernel():
    table = np.arange(6.0).reshape(2, 3).copy()
    makers = [lambda seed=seed: record(seed) for seed in range(500)]
    makers += [lambda n=n, leaf=leaf: nested(leaf(), n) for n in range(15, 19) for leaf in (list, lambda: np.ones(1))]
    makers += [lambda: [table, table[1]], lambda: [table[:, 1]], lambda: [table.T.copy("F")], lambda: [{1}]]
    makers += [lambda: [np.frombuffer(bytes(8))], lambda: [np.ndarray(1, "d", bytearray(8))], lambda: table.copy()]
    for make in makers:
        item = make()
        for links in ((), {id(table)}):
            assert exactly(references.snapshot(item, links)) == exactly(PLAIN[0](item, links)), item


def test_a_record_of_which_any_part_is_in_use_is_not_untouched(either):
    held = {0: {"a": [(1, {"b": np.ones(2)}), []]}}
    notes = references.snapshot(held[0], ())
    for index in range(5):
        part = list(containers_in(held[0]))[index]
        assert not references.is_untouched(held, 0, notes)
        del part
    view = held[0]["a"][0][1]["b"][1:]
    assert not references.is_untouched(held, 0, notes)
    del view
    assert references.is_untouched(held, 0, notes)


def test_snapshots_leak_no_reference(either):
    word, table = "".join(["a", "b"]), np.ones(4)
    watched = [word, table, table.dtype, np.ndarray]
    before = list(map(sys.getrefcount, watched))
    for last in ([], set()) * 50:  # a walk that fails, too
        held = {0: [word, table.copy(), table, table[1:], type(last)()]}
        notes = references.snapshot(held[0], {id(table)})
        assert references.is_untouched(held, 0, notes) == (last == [])
    del held, notes
    assert list(map(sys.getrefcount, watched)) == before


class Seeded:
    def __len__(self):
        return 400

    def __getitem__(self, index):
        return record(index)


@pytest.mark.parametrize("most_snapshots", [0, 512])
def test_edits_at_any_depth_survive(either, monkeypatch, most_snapshots):
    monkeypatch.setattr(keeper, "_SWEEP_BYTES", 3000)
    monkeypatch.setattr(keeper, "_MOST_SNAPSHOTS", most_snapshots)
    ours, real, draw = SharedList.over(Seeded()), list(map(record, range(400))), random.Random(0)
    for seed in range(1200):
        index = draw.randrange(400)
        for each in (ours, real):
            edit(each[index], random.Random(seed))
    assert len(ours._slots.tables[0].held) < 100
    assert list(map(exactly, ours)) == list(map(exactly, real))
    assert list(map(exactly, pickle.loads(pickle.dumps(ours)))) == list(map(exactly, pickle.loads(pickle.dumps(real))))


def test_edits_survive_in_records_that_link_to_others(either):
    def world():
        records = [[{"n": n, "score": 0.0, "box": np.zeros(2)}, [1, 0]] for n in range(600)]
        return {"records": records, "groups": {n: records[n::200] for n in range(200)}}

    ours, real, draw = world(), world(), random.Random(0)
    assert moving.move(ours, 500).files
    for seed in range(600):
        name, index = draw.choice(list(real)), draw.randrange(200)
        for each in (ours, real):
            edit(each[name][index], random.Random(seed))
    everything = [[list(each["records"]), dict(each["groups"])] for each in (ours, real)]
    assert exactly(everything[0]) == exactly(everything[1])


@pytest.mark.parametrize("over", [np.frombuffer, lambda memory: np.ndarray(1, "d", memory)])
def test_an_array_on_the_programs_memory_stays_on_it(either, over):
    ours, memory = SharedList.over(Seeded()), bytearray(8)
    ours[0].append(over(memory))
    assert sum(1 for _ in ours) == 400
    memory[:] = struct.pack("d", 2.5)
    assert ours[0][-1][0] == 2.5


@compiled
def test_the_kernels_other_loops_equal_pythons():
    draw = random.Random(0)
    level = [*map(record, range(50)), *LEAVES, {"a": []}, {Colour.RED}]
    assert list(map(id, backend.parts_of(level))) == list(map(id, graph._plain_referents(level)))
    for size in range(20):
        numbers = np.sort(np.array(draw.choices([-(2**63), -1, 0, 5, 2**63 - 1], k=size), np.int64)).data
        for wanted in (-(2**63), -2, 0, 5, 6, 2**63 - 1):
            assert backend.place_among(numbers, wanted) == bisect_left(numbers, wanted)
