"""One process that calls `share`: what comes back, and when it steps aside."""

import enum
import gc
import json
import operator
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter, OrderedDict, defaultdict, namedtuple
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import orjson
import pytest
from helpers import assert_same, python

from lightcoco import LightCocoError, share
from lightcoco._share import Options, SharedDict, SharedList, api, is_building, wrap

Pair = namedtuple("Pair", "left right")
Mode = enum.IntEnum("Mode", "XYXY XYWH")
SEEN, COUNT, CLASSES = [], 0, ["cat"]


def varied(n):
    arrays = [np.arange(n % 3).astype(kind) for kind in ("f2", "f4", ">i4", "u1", "q", "M8[s]", "O")]
    arrays += [np.ones((2, 3), order="F"), np.arange(9)[::2], np.array(n), np.array(["é"]), np.zeros(1, "i1,f8")]
    scalars = [
        np.float32(0.1),
        np.float64(n),
        np.int64(n),
        np.uint8(1),
        -0.0,
        float("nan"),
        2**70,
        True,
        b"\0",
        "\ud800",
    ]
    return {"z": (n, [1, 1.0]), "1": Mode.XYWH, 1: Pair(n, {n}), "arrays": arrays, "scalars": scalars}


def everything():
    return {
        "list": [varied(n) for n in range(300)],
        "tuple": tuple(f"{n}.jpg" for n in range(9000)),
        "ints": [*range(9000), -1, True, 2**64],
        "default": defaultdict(list, {str(n): [n] for n in reversed(range(4000))}),
        "ordered": OrderedDict(((n, None, "a"), n / 2) for n in range(9000)),
        "counter": Counter(range(9000)),
        "arrays": [np.arange(1e5).reshape(100, -1).T, np.arange(10**5, dtype=">i4"), np.arange(10**6)[::3]],
        "small": [1, 2],
    }


def test_values_types_and_order_are_equal():
    ours, real = share(everything)(), everything()
    for name in ("list", "tuple", "ints"):
        assert type(ours[name]) is not type(real[name]) and isinstance(ours[name], type(real[name]))
        assert_same(list(ours[name]), list(real[name]), key_order=True)
    for name in ("default", "ordered"):
        assert isinstance(ours[name], SharedDict) and isinstance(ours[name], type(real[name]))
        assert_same([(key, ours[name][key]) for key in ours[name]], list(real[name].items()))
    assert ours["default"]["new"] == [] and list(ours["default"])[-1] == "new"
    for name in ("counter", "arrays", "small"):
        assert_same(ours[name], real[name])
    assert not any(each.flags.owndata for each in ours["arrays"]) and ours["arrays"][0].flags.f_contiguous


@pytest.mark.parametrize("name", ["default", "ordered"])
def test_numpy_takes_a_mapping_for_one_object_as_it_does_a_dict(name, tmp_path):
    ours, real = share(everything)()[name], everything()[name]
    assert np.array(ours).item() is ours and np.shape([ours, ours]) == np.shape([real, real]) == (2,)
    np.save(tmp_path / "saved.npy", ours)
    assert np.load(tmp_path / "saved.npy", allow_pickle=True).item() == real
    with pytest.raises((TypeError, ValueError)):
        np.array(ours, int)


@pytest.mark.parametrize("kind", [list, tuple])
@pytest.mark.parametrize(
    "expression",
    [
        "np.int64(2) * x",
        "x * np.int64(2)",
        "np.multiply(np.int64(2), x)",
        "x * np.arange(9000)",
        "np.arange(9000) * x",
        "operator.imul(x, np.array(2))",
        "np.float32(2) + x",
        "np.int64(2) == x",
        "np.sum(x) * np.max(x)",
    ],
)
def test_arithmetic_with_numpy_is_that_of_the_real_sequence(kind, expression):
    def build():
        return kind(range(9000))

    ours, real = (eval(expression, {"np": np, "operator": operator, "x": x}) for x in (share(build)(), build()))
    assert isinstance(ours, type(real)) and np.array_equal(ours, real)


def containers():
    return [list(range(9000)), tuple(range(9000)), {str(n): n for n in range(9000)}]


def test_orjson_gives_no_stand_in_to_its_default():
    ours = share(containers)()
    assert type(ours[0]) is SharedList
    assert orjson.loads(orjson.dumps([ours, 1j], default=str)) == json.loads(json.dumps([containers(), "1j"]))


def test_torchs_tree_map_enters_a_stand_in():
    tree_map = pytest.importorskip("torch.utils._pytree").tree_map
    assert tree_map(str, share(containers)()) == tree_map(str, containers())


def test_arrays_are_copied_on_write_and_views_stay_views(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(5))

    @share(cache=True)
    def build():
        table = np.arange(1e5)
        return table, [table[n : n + 2] for n in range(3000)], np.load(tmp_path / "a.npy", mmap_mode="r")

    table, rows, on_disk = build()
    rows[7][1] = -1
    assert (table[8], rows[8][0], build()[0][8]) == (-1, -1, 8)
    assert type(on_disk) is np.memmap and on_disk.tolist() == [0, 1, 2, 3, 4]


def test_tensors_and_a_fork_after_parallel_work():
    torch = pytest.importorskip("torch")

    def build():
        table = torch.ones(600, 600) @ torch.ones(600, 600) + torch.arange(600)
        return table, table[3], table.T.bfloat16(), torch.nn.Parameter(torch.ones(2))

    real = build()
    *ours, threads = share(lambda: (*build(), torch.get_num_threads()))()
    assert threads == 1
    for mine, theirs in zip(ours, real):
        assert (type(mine), mine.dtype, mine.stride()) == (type(theirs), theirs.dtype, theirs.stride())
        assert torch.equal(mine.float(), theirs.float())
    ours[1][0] = -1
    assert ours[0][3, 0] == -1


def test_a_generator_is_written_in_bounded_memory():
    @share
    def lines(count):
        tracemalloc.start()
        yield from ({"text": str(n) * 500} for n in range(count))
        yield tracemalloc.get_traced_memory()[1]

    ours = lines(10_000)
    assert (len(ours), ours[123], lines(0)[:-1]) == (10_001, {"text": "123" * 500}, [])
    assert ours[-1] < 300_000
    given = [[], lambda: 1]
    held = share(lambda them: (yield from [{"n": 1}, *({"it": each} for each in them)]))(given)
    assert held[0] == {"n": 1} and held[1]["it"] is given[0] and held[2]["it"] is given[1]


class Dataset:
    def __init__(self, transforms=(), count=3000):
        self.transforms, self.last, self.notes, self.doomed = transforms, [*transforms][-1:], {"old": 1}, 0
        self.records, self.pid = [{"id": n, "owner": self} for n in range(count)], os.getpid()

    def __getstate__(self):
        return {}

    def load(self):
        self.notes["new"] = 2
        self.names = [str(n) for n in range(9000)]
        del self.doomed
        return self


@share
class Decorated:
    __slots__ = ("pid",)

    def __init__(self):
        self.pid = os.getpid()


def test_classes_methods_and_arguments():
    transforms = [lambda x: x]
    ours = share(Dataset)(transforms)
    assert type(ours) is Dataset and ours.pid != os.getpid() == Dataset(count=0).pid
    assert ours.transforms is transforms and ours.last[0] is transforms[0] and ours.records[5]["owner"] is ours
    for load in (lambda each: share(each.load)(), share(Dataset.load)):
        mine = Dataset(transforms, count=2)
        records = mine.records
        assert load(mine) is mine and mine.records is records and mine.transforms is transforms
        assert type(mine.names) is SharedList and mine.notes == {"old": 1, "new": 2} and not hasattr(mine, "doomed")
    assert isinstance(Decorated(), Decorated) and pickle.loads(pickle.dumps(Decorated())).pid != os.getpid()
    held = share(lambda f: [{"f": f, "n": n} for n in range(3000)])(transforms[0])
    assert type(held) is SharedList and held[9]["f"] is transforms[0]


def test_the_child_starts_from_the_callers_random_state(caplog):
    def draw():
        return random.random(), np.random.rand()

    results = []
    for function in (draw, share(draw)):
        random.seed(1)
        np.random.seed(1)
        results.append([function(), draw()])
    assert results[0] == results[1]
    assert caplog.text.count("all ranks get this one draw") == 1


def circle():
    records = [{"id": n} for n in range(3000)]
    records[0]["next"], records[1]["next"] = records[1], records[0]
    return records


class Items(list):
    def fill(self):
        self.append(1)


def aliased():
    dataset = Dataset(count=0)
    return [dataset.load, dataset.notes]


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (lambda each: each.append(1), list, "changes an argument"),
        (Items.fill, Items, "changes an argument"),
        (lambda each: lambda: 1, int, "cannot be pickled"),
        (lambda each: object(), int, "would not be the same"),
        (lambda each: [Dataset(count=0)], int, "a copy of the Dataset"),
        (lambda each: circle(), int, "in a circle"),
        (lambda each: 1, threading.Lock, "cannot be compared"),
        (lambda each: [each[0]], lambda: share(everything)()["list"], "mapped already"),
    ],
)
def test_it_runs_in_place_after_one_warning(function, argument, reason, caplog, monkeypatch):
    monkeypatch.setattr(api, "_warned", set())
    shared = share(lambda each: (function(each), os.getpid()))
    assert [shared(argument())[1] for _ in range(2)] == [os.getpid()] * 2
    assert caplog.text.count(reason) == 1


def test_an_attribute_that_others_hold_is_edited_in_place(caplog):
    load, notes = aliased()
    share(load)()
    assert notes == {"old": 1, "new": 2} and "self.notes" in caplog.text
    items = Items()
    share(items.fill)()
    assert items == [1]


def test_exceptions_and_deaths():
    def fails():
        raise KeyError("no such image")

    with pytest.raises(KeyError, match="no such image") as caught:
        share(fails)()
    assert "in fails" in str(caught.value.__cause__)
    with pytest.raises(LightCocoError, match="killed by SIGKILL, perhaps for lack of memory"):
        share(lambda: os.kill(os.getpid(), signal.SIGKILL))()
    with pytest.raises(LightCocoError, match="exited with status 3"):
        share(lambda: os._exit(3))()
    with pytest.raises(TypeError, match="not a list"):
        share([])


def rebinds():
    global COUNT
    COUNT += 1


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (lambda: random.random(), "random"),
        (lambda: np.random.rand(), "random"),
        (lambda: np.random.default_rng().random(), "random"),
        (lambda: random.Random().random(), "random"),
        (lambda: os.getenv("LOCAL_RANK"), "rank"),
        (lambda: SEEN.append(1), "test_share.SEEN"),
        (lambda: rebinds(), "test_share.COUNT"),
        (lambda: np.random.default_rng(0).random() + len(os.getenv("HOME", "")), None),
    ],
)
def test_unasked_sharing_leaves_these_alone(action, reason):
    reasons = []
    inside, classes = wrap(
        lambda: (action(), is_building(), CLASSES)[1:], Options(unasked=True, in_place=reasons.append)
    )()
    assert classes is CLASSES
    assert (inside, [reason in each for each in reasons]) == ((False, [True]) if reason else (True, []))


@dataclass(frozen=True)
class Key:
    number: int

    def __hash__(self):
        return self.number


def thinned(kind=set):
    """Its table is larger than a copy's would be."""
    ids = set(range(100))
    ids.difference_update(set(range(100)) - {1, 8, 70})
    return kind([7, 15]) if kind is frozenset else ids


def among_records(ids, times=1):
    return [{"id": n, "ids": ids if n < times else {n}} for n in range(3000)]


@pytest.mark.parametrize(
    ("build", "is_reordered"),
    [
        (lambda: [{"ids": {*[7, 15]}}], True),  # both want one slot, and the first to come gets it
        (lambda: [{"ids": {*[Key(7), Key(15)]}}], True),
        (lambda: among_records(thinned()), True),
        (lambda: among_records(thinned(frozenset), times=2), True),
        (lambda: (each for each in [{"ids": {*[7, 15]}}]), True),
        (lambda: among_records(set(range(500))), False),
    ],
)
def test_a_set_never_changes_its_order(build, is_reordered, caplog, monkeypatch):
    reasons = []
    wrap(build, Options(unasked=True, in_place=reasons.append))()
    assert ["another order" in each for each in reasons] == [True] * is_reordered
    monkeypatch.setattr(api, "_warned", set())
    assert_same([list(each["ids"]) for each in share(build)()], [list(each["ids"]) for each in build()])
    assert ("another order" in caplog.text) == is_reordered


@pytest.mark.parametrize("lines", ["sys.stdin", "sys.stdin.read().split()", "open(0)", "open('/dev/stdin')"])
def test_a_pipe_is_read_once_by_a_call_that_ends_up_in_place(lines):
    script = f"import sys, lightcoco; print(len(lightcoco.share(lambda: [lambda: 0 for _ in {lines}])()))"
    with subprocess.Popen(["seq", "3000"], stdout=subprocess.PIPE) as numbers:
        result = python("-c", script, stdin=numbers.stdout)
    assert result.stdout == "3000\n" and "it reads standard input or a pipe" in result.stderr


def test_a_builder_may_read_from_a_program_that_it_starts():
    lines, builder = share(lambda: (subprocess.check_output(["seq", "3"]).split(), os.getpid()))()
    assert lines == [b"1", b"2", b"3"] and builder != os.getpid()


def test_nested_calls_run_in_place():
    assert share(lambda: share(os.getpid)() == os.getpid())()


def test_a_generators_items_are_those_of_its_list():
    def groups():
        names, first = ["cat"], {"n": 0, "names": []}
        yield first
        for n in range(1, 30):
            yield {"n": n, "names": names if n % 7 == 0 else []}
        first["count"] = 30

    ours = share(groups)()
    assert type(ours) is SharedList and list(ours) == list(groups())
    ours[7]["names"].append("dog")
    assert (ours[28]["names"], ours[8]["names"]) == (["cat", "dog"], [])


def test_a_fresh_read_copies_only_its_rows():
    def build():
        table = np.zeros((3000, 200))
        return [{"row": row} for row in table]

    fresh = share(build)().fresh()
    row = fresh[5]["row"]
    row[0] = 1
    assert row.base is None and fresh[5]["row"][0] == 0


def test_a_builder_that_sets_a_seed_leaves_every_rank_at_the_same_state(monkeypatch):
    def build():
        random.seed(5)
        return random.random()

    expected = build(), random.random()
    for seed in (1, 2):  # as two ranks, whose first calls meet
        monkeypatch.setattr(api, "_calls", Counter())
        random.seed(seed)
        assert (share(build)(), random.random()) == expected


def test_a_file_that_the_job_rewrites_is_read_again(tmp_path, monkeypatch):
    def first_call_of_another_rank():
        monkeypatch.setattr(api, "_calls", Counter())
        return share(lambda path: (path.read_text(), os.getpid()))(tmp_path / "labels")

    with pytest.raises(FileNotFoundError):
        first_call_of_another_rank()
    for text in ("a", "bb"):
        (tmp_path / "labels").write_text(text)
        built = first_call_of_another_rank()
        assert built[0] == text and first_call_of_another_rank() == built


@pytest.mark.parametrize("pool", ["futures.ThreadPoolExecutor(1)", "futures.ProcessPoolExecutor(1)", "Pool(1)"])
def test_a_pool_from_before_the_fork_does_not_hang(pool):
    script = f"""if True:
        import lightcoco
        from concurrent import futures
        from multiprocessing import Pool
        with {pool} as old:
            list(old.map(abs, [-1]))
            print(lightcoco.share(lambda: list(old.map(abs, [-2])))())
            print(lightcoco.share(lambda: list({pool}.map(abs, [-3])))())"""
    result = python("-c", script, timeout=60)
    assert result.stdout == "[2]\n[3]\n" and result.stderr.count("started before it") == 1


def test_pools_that_the_builder_leaves_open_end_with_it():
    def lose_the_race(wake):
        wake()
        raise OSError("as when a pool that was dropped closes its pipe at that moment")

    def build():
        pools = [ProcessPoolExecutor(1), ProcessPoolExecutor(1)]
        pools.append(pools)  # so that they outlive the call
        workers = [pool.submit(os.getpid).result() for pool in pools[:2]]
        first = next(iter(sys.modules["concurrent.futures.process"]._threads_wakeups.values()))
        first.wakeup = partial(lose_the_race, first.wakeup)
        return workers

    for worker in share(build)():
        with pytest.raises(ProcessLookupError):
            os.kill(worker, 0)


def test_it_pickles_as_a_path_and_holds_no_descriptors():
    share(int)()
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    results = [share(everything)() for _ in range(3)]
    assert len(os.listdir("/proc/self/fd")) == before
    for name in ("list", "default"):
        assert len(pickle.dumps(results[0][name])) < 2000


def test_the_folder_must_be_private(private_cache):
    pickled = pickle.dumps(share(everything)()["list"])
    (result,) = private_cache.rglob("result")
    result.parent.chmod(0o770)
    with pytest.raises(LightCocoError, match="mode 700"):
        pickle.loads(pickled)
    result.parent.chmod(0o700)
    result.unlink()
    with pytest.raises(LightCocoError, match=r"pickle list\(it\)"):
        pickle.loads(pickled)
    (home,) = private_cache.iterdir()
    home.chmod(0o755)
    with pytest.raises(LightCocoError, match="mode 700"):
        share(int)()
    if os.geteuid() == 0:
        home.chmod(0o700)
        pickled = pickle.dumps(share(everything)()["list"])
        os.chown(next(private_cache.rglob("result")), 12345, -1)
        with pytest.raises(LightCocoError, match="another user"):
            pickle.loads(pickled)
        os.chown(home, 12345, -1)
        with pytest.raises(LightCocoError, match="that you own"):
            share(int)()


def test_it_needs_no_torch():
    python("-c", "import sys, lightcoco; assert lightcoco.share(int)('3') == 3 and 'torch' not in sys.modules")


def test_a_large_part_that_cannot_be_mapped_is_reported(caplog):
    share(lambda: [bytes(1000) for _ in range(5000)])()
    assert not caplog.text
    share(lambda: bytes(5 << 20))()
    assert "each rank holds its own copy" in caplog.text and "5 MiB" in caplog.text
