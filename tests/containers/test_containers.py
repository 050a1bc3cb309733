"""The mapped containers against real ones: whatever is done to both, they stay equal."""

import copy
import heapq
import json
import pickle
import random
import sys
import threading
import tracemalloc
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
from helpers import assert_same
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from lightcoco import share
from lightcoco._containers import FreshList, SharedDict, SharedList, keeper, sequences
from lightcoco._move import moving
from lightcoco._move.once import whole
from lightcoco._move.result import reader, survey, writer
from tools.twin_records import as_a_worker_gets_it


def world(kind=dict):
    """As pycocotools' index: the same records in a list, a dict, and the short lists of another dict."""
    kinds = [{"name": name, "tags": []} for name in "ab"]
    records = [{"id": n, "box": [n, 1.5], "parts": [{"at": [n]}], "array": np.arange(3) + n} for n in range(12)]
    for record in records[8:]:
        record["kind"] = kinds[record["id"] % 2]
    groups = defaultdict(list)
    for record in records:
        groups[f"g{record['id'] % 5}"].append(record)
    return {"list": records, "dict": kind((each["id"], each) for each in records), "groups": groups}


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value] if isinstance(value, list) else tuple(map(plain, value))
    return value


def sharing_in(w):
    """Which places hold the same object."""
    records = [*w["list"], *w["dict"].values(), *(each for group in w["groups"].values() for each in group)]
    ids = [*map(id, records), *(id(each["box"]) for each in records), *map(id, w["kept"])]
    return list(map(ids.index, ids))


def new(n):
    return {"id": n, "box": [], "parts": [{"at": []}], "array": np.zeros(2)}


def ident(record):
    return record["id"]


def swap(items, a, b):
    items[a], items[b] = items[b], items[a]


def add_in_place(w, other):
    real = alias = [new(0)]
    real += other
    return alias


def resize_while_iterating(mapping):
    for key in mapping:
        mapping[f"{key}+"] = new(0)


# Each takes a world, two small integers and a slice.
OPERATIONS = [
    lambda w, a, b, s: w["list"][a],
    lambda w, a, b, s: w["list"][s],
    lambda w, a, b, s: w["list"].__setitem__(a, new(b)),
    lambda w, a, b, s: w["list"].__setitem__(a, w["dict"][b]),
    lambda w, a, b, s: w["list"].__setitem__(s, w["list"][a:b]),
    lambda w, a, b, s: w["list"].__delitem__(s),
    lambda w, a, b, s: w["list"].pop(a),
    lambda w, a, b, s: w["list"].insert(a, new(b)),
    lambda w, a, b, s: w["list"].append(w["list"][a]),
    lambda w, a, b, s: w["list"].extend(w["list"][a:b]),
    lambda w, a, b, s: w["list"].extend(w["groups"][f"g{a}"]),
    lambda w, a, b, s: w["list"].reverse(),
    lambda w, a, b, s: w["list"].sort(key=ident, reverse=a > b),
    lambda w, a, b, s: random.Random(a).shuffle(w["list"]),
    lambda w, a, b, s: swap(w["list"], a, b),
    lambda w, a, b, s: w.update(list=w["list"][s] + w["list"][:a]),
    lambda w, a, b, s: w.update(list=[new(a)] + w["list"].copy()),  # noqa: RUF005
    lambda w, a, b, s: w.update(list=w["list"][:9] * (a % 3)),
    lambda w, a, b, s: add_in_place(w, w["list"]),
    lambda w, a, b, s: list(reversed(w["list"])),
    lambda w, a, b, s: w["list"][a] is w["dict"][b],
    lambda w, a, b, s: [each is w["list"][a] for each in w["groups"][f"g{b}"]],
    lambda w, a, b, s: w["list"][a].update(extra=b),
    lambda w, a, b, s: w["list"][a].update(id=float(w["list"][a]["id"])),
    lambda w, a, b, s: w["list"][a].update(box=w["dict"][b]["box"]),
    lambda w, a, b, s: w["list"][a].update(array=w["list"][a]["array"][:]),
    lambda w, a, b, s: w["list"][a].update(box=w["list"][a].pop("box")),
    lambda w, a, b, s: w["list"][a]["kind"]["tags"].append(b),
    lambda w, a, b, s: w["list"][a].pop("kind"),
    lambda w, a, b, s: w["dict"][a]["parts"][0]["at"].append(b),
    lambda w, a, b, s: w["dict"][a]["array"].fill(b),
    lambda w, a, b, s: w["dict"].__setitem__(a, new(b)),
    lambda w, a, b, s: w["dict"].__setitem__(float(a), w["list"][b]),
    lambda w, a, b, s: w["dict"].__delitem__(a),
    lambda w, a, b, s: w["dict"].pop(np.int64(a), None),
    lambda w, a, b, s: w["dict"].popitem(),
    lambda w, a, b, s: w["dict"].setdefault(a, new(b)),
    lambda w, a, b, s: w["dict"].move_to_end(a, b > 0),
    lambda w, a, b, s: w["dict"].get([a]),
    lambda w, a, b, s: w.update(dict=w["dict"].copy()),
    lambda w, a, b, s: (a in w["dict"], sorted(w["dict"].keys() & {a, b}), list(reversed(w["dict"].items()))),
    lambda w, a, b, s: {**w["dict"]},
    lambda w, a, b, s: w["groups"].get(f"g{a}"),
    lambda w, a, b, s: w["groups"][f"g{a}"].append(w["list"][b]),
    lambda w, a, b, s: w["groups"][f"g{a}"].pop(),
    lambda w, a, b, s: w["groups"][f"g{a}"][0]["box"].append(b),
    lambda w, a, b, s: w["kept"].append(w["list"][a]["box"]),
    lambda w, a, b, s: w["kept"].append(w["dict"][a]["parts"][0]["at"]),
    lambda w, a, b, s: w["list"][a].update(box=w["kept"][b % 3]),
    lambda w, a, b, s: w["kept"][a % 3].append(b),
    lambda w, a, b, s: w["kept"].pop(0),
    lambda w, a, b, s: w["views"].append(w["list"][a]["array"][1:]),
    lambda w, a, b, s: w["views"].pop(0).fill(b),
]
SMALL = st.integers(-3, 12)


def attempt(operation, *arguments):
    try:
        return plain(operation(*arguments))
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        return type(error)


@pytest.fixture(params=["share", "move"])
def mapped(request, monkeypatch):
    """Maps a value by either way in, with limits so low that a dozen records meet all of them."""
    for module, name, value in [(survey, "FEW", 5), (moving, "FEW", 5), (sequences, "SHORT", 2), (survey, "SHORT", 2)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(keeper, "_YOUNG_BYTES", 1500)
    for module in (survey, writer):
        monkeypatch.setattr(module, "CHUNK", 4)  # so that only the last records are written with links

    def load(value):
        if request.param == "share":
            return reader.load(whole.write(value, {}, 500), ())
        assert not moving.move(value, 500).left
        return value

    return load


def test_any_sequence_of_operations_leaves_them_equal_to_real_containers(mapped):
    class Twins(RuleBasedStateMachine):
        @initialize(kind=st.sampled_from([dict, OrderedDict]))
        def build(self, kind):
            self.real, self.ours = world(kind), mapped(world(kind))
            assert all(isinstance(each, (SharedList, SharedDict)) for each in self.ours.values())
            for each in (self.real, self.ours):
                each.update(kept=[], views=[])

        @rule(seed=st.integers(0, 2**32))
        def operate(self, seed):
            draw = random.Random(seed)
            for operation in draw.choices(OPERATIONS, k=8):
                a, b, start, stop = (draw.randint(-3, 12) for _ in range(4))
                arguments = a, b, slice(*draw.choice([(start, None), (start, stop), (None, stop, 2), (stop, None, -1)]))
                assert_same(attempt(operation, self.ours, *arguments), attempt(operation, self.real, *arguments))

        @rule(how=st.sampled_from([copy.deepcopy, as_a_worker_gets_it]))
        def go_on_with_a_copy(self, how):
            originals = self.ours, self.real
            self.ours, self.real = map(how, originals)
            for each in originals:
                for record in each["list"]:
                    record["box"].append("not in the copy")

        @rule(index=SMALL, value=SMALL)
        def edit_long_after_reading(self, index, value):
            for each in (self.ours, self.real):
                part = attempt(lambda w: w["kept"].append(w["dict"][index]["parts"][0]["at"]), each)
                for _ in range(3):
                    plain(each["dict"])
                if part is None:
                    each["kept"].pop().append(value)

        @rule()
        def compare(self):
            assert_same(plain(self.ours), plain(self.real), key_order=True)

        @rule()
        def save(self):
            ours, real = (pickle.loads(pickle.dumps(each)) for each in (self.ours, self.real))
            assert_same(ours, real, key_order=True)
            assert sharing_in(ours) == sharing_in(real)

        @rule(index=SMALL)
        def read_afresh(self, index):
            if isinstance(self.ours["list"], SharedList):
                fresh = FreshList(self.ours["list"])
                attempt(lambda: fresh[index]["box"].append("lost"))
                assert_same(list(fresh), self.real["list"], key_order=True)

        def teardown(self):
            if hasattr(self, "ours"):
                self.compare()

    run_state_machine_as_test(Twins, settings=settings(max_examples=20, stateful_step_count=35))


def records(count=4000):
    return [{"id": n, "annotations": [{"bbox": [n, 2.5, 3, 4]} for _ in range(3)]} for n in range(count)]


def heap_after(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_memory_follows_edits_and_not_reads():
    ours, real = share(records)(), []
    whole = heap_after(lambda: real.extend(records()))
    assert heap_after(lambda: sum(len(each["annotations"]) for each in ours)) < whole / 20
    assert heap_after(lambda: (random.shuffle(ours), ours.sort(key=ident))) < whole / 20
    assert heap_after(lambda: [ours[n].update(seen=True) for n in range(0, 4000, 100)]) < whole / 20
    assert [each["id"] for each in ours if "seen" in each] == list(range(0, 4000, 100))


def test_annotations_flattened_beforehand_can_be_edited_late():
    ours = share(records)()
    flat = [annotation for record in ours for annotation in record["annotations"]]
    assert sum(1 for _ in ours) == 4000
    for annotation in flat:
        annotation["bbox"][1] = -1
    del flat
    for _ in range(2):
        assert {each["bbox"][1] for record in ours for each in record["annotations"]} == {-1}


def test_threads_lose_no_edit():
    ours = share(records)()

    def mark(name):
        for record in ours:
            record["annotations"][0][name] = True

    threads = [threading.Thread(target=mark, args=(name,)) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(record["annotations"][0].keys() == {"bbox", *"abc"} for record in ours)


def test_threads_pop_each_record_once():
    ours, popped = share(lambda: [{"id": n} for n in range(20_000)])(), []
    threads = [
        threading.Thread(target=lambda: popped.extend([ours.pop()["id"] for _ in range(5000)])) for _ in range(4)
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert sorted(popped) == list(range(20_000)) and not ours


def test_what_is_replaced_is_let_go():
    ours = share(records)()

    def use_as_a_cache():
        for n in range(4000):
            ours[n], ours[n - 5] = bytes(10_000), None
        ours[:9] = [bytes(10**6)]
        del ours[0]

    assert heap_after(use_as_a_cache) < 10**6


@pytest.mark.parametrize("outer", [list, dict])
def test_a_read_from_a_large_group_decodes_one_record(outer):
    def build():
        groups = [[{"id": n, "class": c} for n in range(500)] for c in range(40)]
        return groups if outer is list else dict(enumerate(groups))

    by_class, picked = share(build)(), []
    assert heap_after(lambda: picked.append(random.choice(by_class[7]))) < 5000
    assert picked[0]["class"] == 7 and by_class == build()


class Forgetful:
    def __init__(self, n):
        self.values = [n] * 30

    def __getstate__(self):
        return {"values": self.values}


def test_edits_that_a_pickle_would_lose_are_kept():
    ours = share(lambda: [Forgetful(n) for n in range(2000)])()
    ours[3].label = "kept"
    ours[4].values.append(lambda: "kept")
    assert sum(1 for _ in ours) == 2000
    assert (ours[3].label, ours[4].values[-1]()) == ("kept", "kept")


def test_views_of_a_records_tensor_stay_views():
    torch = pytest.importorskip("torch")
    ours = share(lambda: [{"boxes": torch.full((4, 4), float(n))} for n in range(1000)])()
    row = ours[5]["boxes"][0].detach()
    assert [int(each["boxes"][0, 0]) for each in ours] == list(range(1000))
    row += 1
    assert ours[5]["boxes"].sum() == 84


def test_comparisons_searches_and_what_cannot_work():
    ours, real = share(records)(), records()
    assert type(ours) is SharedList and isinstance(ours, list)
    assert ours == real and real == ours and ours != real[1:] and ours != tuple(real)
    assert (ours.index(real[7]), ours.count(real[7]), real[9] in ours) == (7, 1, True)
    assert repr(ours) == repr(real)
    numbers = share(lambda: tuple(range(20_000)))()
    assert isinstance(numbers, tuple) and not hasattr(numbers, "append") and type(numbers) is not tuple
    assert numbers < (1,) and hash(numbers) == hash(tuple(range(20_000))) and numbers[:2] == (0, 1)
    assert_same(np.array(numbers), np.arange(20_000))
    mapping = share(lambda: dict.fromkeys(map(str, range(9000)), 1))()
    assert mapping == dict(mapping) and mapping != {**mapping, "0": 2}
    assert json.loads(json.dumps([ours, {"inner": mapping}])) == [real, {"inner": dict(mapping)}]
    with pytest.raises(RuntimeError, match="changed size"):
        resize_while_iterating(mapping)
    with pytest.raises(TypeError, match=r"SharedList|must be a list"):
        heapq.heapify(ours)


class Lazy:
    reads = 0

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        Lazy.reads += 1
        return {"id": index, "tags": []}


def test_any_lazy_source_can_be_selected_joined_and_edited():
    source, Lazy.reads = Lazy(), 0
    ours = SharedList.over(source)
    part = (ours + ours).take([1003, 5])
    assert [(each, *map(list, arrays)) for each, *arrays in part.origins()] == [(source, [0, 1], [3, 5])]
    assert Lazy.reads == 0
    part[0]["tags"].append("x")
    assert [each["id"] for each in ours if each["tags"]] == [3]
    assert [list(map(list, arrays)) for _, *arrays in part.origins()] == [[[1], [5]]]
    assert list(pickle.loads(pickle.dumps(FreshList(part)))) == [{"id": 3, "tags": ["x"]}, {"id": 5, "tags": []}]


class Table:
    loads = 0

    def __init__(self):
        self.rows = list(range(20_000))

    def __setstate__(self, state):
        Table.loads += 1
        vars(self).update(state)


def test_a_large_object_that_all_records_hold_is_loaded_once():
    ours = share(lambda: [{"id": n, "table": table} for table in [Table()] for n in range(2000)])()
    assert sum(ours[n]["id"] for n in range(500)) == sum(range(500)) and Table.loads == 1
