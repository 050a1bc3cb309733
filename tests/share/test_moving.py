"""Moving in this process: the kernel's walk, the containers that stay, and records that are mapped already."""

import enum
import functools
import pickle
import random
import signal
import sys
import threading
from collections import OrderedDict, defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_same

from lightcoco._containers import FreshList, SharedDict, SharedList
from lightcoco._kernel import backend
from lightcoco._move import holders, moving
from lightcoco._move.result import survey
from lightcoco._move.result.numbering import Numbering

compiled = pytest.mark.skipif(not hasattr(backend, "walk_level"), reason="the kernel is not compiled")
Mode = enum.Enum("Mode", "A B")
LEAST = 100_000


def tangle(seed, count=600):
    """Records of every plain kind, some of which have parts in common."""
    draw, earlier = random.Random(seed), []

    def value(depth):
        kind = draw.randrange(12 if depth < 3 else 6)
        if kind < 6:
            return [draw.random(), f"n{draw.random()}", 2**70, Mode.A, np.float32(1), (300, ("a", None))][kind]
        if kind == 6:
            return draw.choice(earlier) if earlier and draw.random() < 0.02 else np.arange(draw.randrange(4))
        parts = [value(depth + 1) for _ in range(draw.randrange(4))]
        made = [list, list, tuple, lambda them: dict(enumerate(them, 999)), lambda them: {"k": them}][kind - 7](parts)
        earlier.extend([made] * (depth == 2))
        return made

    deep = functools.reduce(lambda inner, _: [inner], range(80), [])
    records = [{"id": n, "value": value(0)} for n in range(count)] + [{"id": deep}]
    earlier.clear()
    return SimpleNamespace(records=records, again=records[::-2], groups=[records[n : n + 3] for n in range(count)])


@compiled
@pytest.mark.parametrize("seed", range(5))
def test_the_kernels_walk_equals_plain_python(seed, monkeypatch):
    def walked(is_compiled):
        data, numbering = tangle(seed), Numbering(is_compiled)
        found = [numbering.walk(each[:], {id(data.records[9])}) for each in vars(data).values()]
        return [(a.tolist(), b.tolist(), repr(others)) for a, b, others in found], repr(numbering.objects)

    def moved(is_compiled):
        monkeypatch.setattr(survey, "Numbering", functools.partial(Numbering, is_compiled))
        data = tangle(seed)
        files = moving.move(data, LEAST).files
        assert type(data.records) is SharedList and data.groups[7][1] is data.records[8]
        for name, expected in vars(tangle(seed)).items():
            assert_same(list(getattr(data, name)), expected)
        return files

    assert walked(True) == walked(False) and moved(True) == moved(False)


def small_containers():
    shared, looped = [0.5, "two words"], [1e9]
    looped.append(looped)
    gapped = {1000 + n: n / 3 for n in range(50)}
    del gapped[1001]
    arrays = [np.ones((2, 3)), np.ones((2, 3), order="F"), np.array([[1], None], object), np.arange(9)[::2], np.ones(0)]
    arrays += [np.array(3), np.array(["é"]), np.zeros(2, "M8[s]"), np.zeros(1, "i1,f8"), np.ones(2, ">i4")]
    return [
        [{"n": 1000 + n, "shared": shared, "pair": (n / 7, [f"{n}é"]), "zero": -0.0, "big": 2**70} for n in range(50)],
        defaultdict(list, {(f"{n}", 1000): [n / 3] for n in range(50)}),
        OrderedDict((1000 + n, 0.5) for n in range(50)),
        *(gapped, arrays, looped, set(range(999)), {7, 15, 1000}),
    ]


@compiled
def test_renewing_changes_nothing_but_addresses():
    ours, addresses = small_containers(), lambda: [id(each["pair"][1]) for each in ours[0]]
    shared, before, keys = ours[0][0]["shared"], addresses(), iter(ours[3])
    next(keys), next(keys)
    ours[4][0].flags.writeable = False
    backend.renew(ours, np.ndarray)
    assert repr(ours) == repr(small_containers()) and addresses() != before and next(keys) == 1003
    assert ours[0][49]["shared"] is shared and ours[5][1] is ours[5]
    assert not ours[4][0].flags.writeable and ours[4][1].flags.f_contiguous and ours[4][3].base is not None


def with_classes():
    classes = [f"class {n}" for n in range(80)]
    records = [{"id": n} for n in range(2000)]
    return SimpleNamespace(records=records, classes=classes, numbers=dict.fromkeys(classes), ids=set(range(80)))


@compiled
def test_neither_a_thread_nor_a_signal_sees_a_small_container_emptied():
    box, sizes, done = [with_classes()], set(), threading.Event()

    def look(*_):
        sizes.update([len(box[0].classes), len(box[0].numbers), len(box[0].ids)])

    def keep_looking():
        while not done.wait(0.001):
            look()

    thread, handler = threading.Thread(target=keep_looking), signal.signal(signal.SIGVTALRM, look)
    thread.start()
    before = id(box[0].classes[0])
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    sys.setprofile(look)  # at every call, which is where Ctrl-C could come
    try:
        moving.move(box[0], LEAST)
    finally:
        sys.setprofile(None)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        done.set()
        thread.join()
    assert sizes == {80} and type(box[0].records) is SharedList and id(box[0].classes[0]) != before


def test_records_that_a_variable_holds_stay_without_a_walk_through_their_parts(monkeypatch):
    records = [{"id": n, "box": [n / 3] * 4} for n in range(3000)]
    data = SimpleNamespace(records=records[16:])
    monkeypatch.delattr(moving.PlainSurvey, "staying")
    (reason,) = set(moving.move(data, LEAST).left.values())
    assert "the variable `records`" in reason and type(data.records) is list


def test_records_that_are_mapped_already_are_linked_to_and_not_written_again():
    data = SimpleNamespace(records=[{"id": n, "text": f"{n}" * 200, "tags": []} for n in range(3000)])
    (first,) = moving.move(data, LEAST).files.values()
    data.groups = {n: [data.records[3 * n + k] for k in range(3)] for n in range(1000)}
    data.groups[5][0]["tags"].append("before")
    (second,) = moving.move(data, LEAST).files.values()
    assert type(data.groups) is SharedDict and second < first / 10
    data.groups[6][1]["tags"].append("after")
    assert sum(map(len, data.groups.values())) == 3000 and data.groups[7][2] is data.records[23]
    assert [data.records[n]["tags"] for n in (15, 19)] == [["before"], ["after"]]
    assert FreshList(data.groups._values)[6] == pickle.loads(pickle.dumps(data.groups))[6] == data.records[18:21]
    keepers = [each._slots.tables[0] for each in (data.groups._values, data.records)]
    for keeper in keepers:
        keeper.sweep()
    assert not keepers[1].held


@compiled
def test_the_search_for_what_stays_does_not_disturb_a_thread_that_fills_a_tuple():
    with ThreadPoolExecutor(1) as pool:
        filling = pool.submit(lambda: [len(tuple(n for n in range(10**5))) for _ in range(30)])
        while not filling.done():
            holders.largest_on_the_heap(2**40)
    assert filling.result() == [10**5] * 30
