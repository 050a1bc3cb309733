"""`share`: what comes back, and when each rank builds for itself."""

import enum
import functools
import gc
import json
import multiprocessing
import operator
import os
import pickle
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import weakref
from collections import Counter, OrderedDict, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import orjson
import pytest
from helpers import assert_same, on_ranks, python, wait_until, who_built

from lightcoco import LightCocoError, share
from lightcoco._containers import FreshList, SharedDict, SharedList
from lightcoco._move.once.api import wrap
from lightcoco._move.once.call import ShareOptions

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
        "tuple": tuple(f"{n}.jpg" for n in range(40_000)),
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


@pytest.mark.parametrize("kind", [dict, OrderedDict, functools.partial(defaultdict, list)])
def test_numpy_takes_a_mapping_for_one_object_as_it_does_a_dict(kind, tmp_path):
    real = kind(containers()[2])
    ours = share(lambda: kind(containers()[2]))()
    assert isinstance(ours, SharedDict)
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


def test_tensors_keep_their_layout_and_their_views():
    torch = pytest.importorskip("torch")

    def build():
        table = torch.ones(600, 600) @ torch.ones(600, 600) + torch.arange(600)
        return table, table[3], table.T.bfloat16(), torch.nn.Parameter(torch.ones(2))

    real, ours = build(), share(build)()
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
        tracemalloc.stop()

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
        self.names = [[n] for n in range(9000)]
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
    assert type(ours) is Dataset and type(ours.records) is SharedList
    assert who_built(lambda: share(Dataset)(transforms).pid)[0] == 1
    assert ours.transforms is transforms and ours.last[0] is transforms[0] and ours.records[5]["owner"] is ours
    for load in (lambda each: share(each.load)(), share(Dataset.load)):
        mine = Dataset(transforms, count=2)
        records = mine.records
        assert load(mine) is mine and mine.records is records and mine.transforms is transforms
        assert type(mine.names) is SharedList and mine.notes == {"old": 1, "new": 2} and not hasattr(mine, "doomed")
    assert isinstance(Decorated(), Decorated) and who_built(lambda: pickle.loads(pickle.dumps(Decorated())).pid)[0] == 1
    held = share(lambda f: [{"f": f, "n": n} for n in range(3000)])(transforms[0])
    assert type(held) is SharedList and held[9]["f"] is transforms[0]


def test_all_ranks_get_one_draw_and_go_on_from_where_it_ended(caplog):
    def draw():
        return random.random(), np.random.rand()

    def rank(seed, function):
        random.seed(seed)
        np.random.seed(seed)
        return function(), draw()

    (first, same, other), log = on_ranks(*(lambda seed=seed: rank(seed, share(draw)) for seed in (1, 1, 2)))
    assert first == same == rank(1, draw) and other == (first[0], rank(2, int)[1])
    assert log.count("all ranks get this one draw") == 1
    assert rank(1, share(draw)) == first and not caplog.text  # one process alone is not warned


def records():
    return [{"id": n} for n in range(3000)]


def circle():
    made = records()
    made[0]["next"], made[1]["next"] = made[1], made[0]
    return made


class Items(list):
    def fill(self):
        self.append(1)


def aliased():
    dataset = Dataset(count=0)
    del dataset.pid
    return [dataset.load, dataset.notes]


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (lambda each: each.append(1), list, "changes an argument"),
        (Items.fill, Items, "changes an argument"),
        (lambda each: lambda: 1, int, "cannot be pickled"),
        (lambda each: object(), int, "would not be the same"),
        (lambda each: tempfile.TemporaryDirectory(), int, "would not be the same"),
        (lambda each: np.frombuffer(multiprocessing.RawArray("d", 4)), int, "in shared memory"),
        (lambda each: multiprocessing.Value("i"), int, "would not be the same"),
        (lambda each: [Dataset(count=0)], int, "a copy of the Dataset"),
        (lambda each: circle(), int, "in a circle"),
        (lambda each: 1, threading.Lock, "cannot be compared"),
        (lambda each: [each[0]], lambda: share(records)(), "mapped already"),
    ],
)
def test_in_doubt_each_rank_builds_once_and_one_says_why(function, argument, reason, tmp_path):
    def build(each):
        (tmp_path / str(os.getpid())).touch(exist_ok=False)
        return function(each), os.getpid()

    builds, log = who_built(lambda: share(build)(argument())[1], count=3)
    assert builds == 3 and log.count(reason) == (3 if "compared" in reason else 1)


def test_a_rank_that_builds_for_itself_still_maps_its_result():
    def rank(number):
        os.environ["RANK"] = str(number)
        records = share(lambda: [{"id": n, "rank": os.environ["RANK"]} for n in range(20_000)])()
        return type(records) is SharedList, records[7]["rank"]

    results, log = on_ranks(lambda: rank(0), lambda: rank(1))
    assert results == [(True, "0"), (True, "1")] and "it asks for its rank" in log


def test_an_attribute_that_others_hold_is_edited_in_place():
    def rank():
        load, notes = aliased()
        share(load)()
        items = Items()
        share(items.fill)()
        return notes, list(items)

    results, log = on_ranks(rank, rank)
    assert results == [({"old": 1, "new": 2}, [1])] * 2 and "self.notes" in log


def test_every_rank_gets_the_builders_exception():
    def fails():
        raise KeyError(f"no image in {os.getpid()}")

    def rank():
        with pytest.raises(KeyError, match="no image") as caught:
            share(fails)()
        return str(caught.value), str(caught.value.__cause__)

    (first, second), _ = on_ranks(rank, rank)
    assert first[0] == second[0] and "in fails" in second[1]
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
        (lambda: SEEN.append(1), "test_share.SEEN"),
        (lambda: rebinds(), "test_share.COUNT"),
        (lambda: np.random.default_rng(0).random() + len(os.getenv("HOME", "")), None),
    ],
)
def test_without_the_users_word_a_draw_is_a_doubt_too(action, reason):
    def rank():
        builder, classes = wrap(lambda: (action(), os.getpid(), CLASSES)[1:], ShareOptions(unasked=True))()
        assert classes is CLASSES
        return builder

    builds, log = who_built(rank)
    assert (builds, reason in log) == (2, True) if reason else (builds, log) == (1, "")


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
def test_a_set_never_changes_its_order(build, is_reordered):
    orders, log = on_ranks(*[lambda: [list(each["ids"]) for each in share(build)()]] * 2)
    assert orders == [[list(each["ids"]) for each in build()]] * 2
    assert ("another order" in log) == is_reordered


@pytest.mark.parametrize("lines", ["sys.stdin", "sys.stdin.read().split()", "open(0)", "open('/dev/stdin')"])
def test_what_was_read_from_a_pipe_is_not_kept(lines):
    script = f"import sys, lightcoco; print(len(lightcoco.share(lambda: [0 for _ in {lines}], cache=True)()))"
    with subprocess.Popen(["seq", "3000"], stdout=subprocess.PIPE) as numbers:
        result = python("-c", script, stdin=numbers.stdout)
    assert result.stdout == "3000\n" and "it reads standard input or a pipe" in result.stderr


def test_a_builder_may_read_from_a_program_that_it_starts():
    assert who_built(share(lambda: subprocess.check_output(["seq", "3"]) and os.getpid())) == (1, "")


def test_a_nested_call_is_a_part_of_the_outer_one():
    assert who_built(share(lambda: share(os.getpid)())) == (1, "")


def test_a_generators_items_survive_a_full_disk():
    def rank():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        return share(lambda: ({"n": n, "text": "x" * 99} for n in range(3000)))()

    assert on_ranks(rank)[0] == [[{"n": n, "text": "x" * 99} for n in range(3000)]]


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

    fresh = FreshList(share(build)())
    row = fresh[5]["row"]
    row[0] = 1
    assert memoryview(row.base).nbytes == row.nbytes and fresh[5]["row"][0] == 0


def test_a_builder_that_sets_a_seed_leaves_every_rank_at_the_same_state():
    def build():
        random.seed(5)
        return random.random()

    ranks = [lambda seed=seed: (random.seed(seed), share(build)(), random.random())[1:] for seed in (1, 2)]
    assert on_ranks(*ranks)[0] == [(build(), random.random())] * 2


def seeded_and_restored():
    before = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    drawn = random.random(), np.random.rand()
    random.setstate(before[0])
    np.random.set_state(before[1])
    return drawn


def restored_by_another_name():
    before = np.random.get_state()
    np.random.seed(0)
    np.random.mtrand.set_state(before)


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize(
    ("build", "notices"),
    [
        (seeded_and_restored, []),
        (restored_by_another_name, ["not using another"]),
        (lambda: (seeded_and_restored(), random.random(), np.random.rand()), ["builds for itself"]),
    ],
)
def test_a_builder_that_restores_a_generator_leaves_each_rank_its_own(build, notices, cache):
    def rank(seed, function):
        random.seed(seed)
        np.random.seed(seed)
        return function(), random.random(), np.random.rand()

    for seeds in ((1, 2), (3, 4)):
        results, log = on_ranks(*(lambda seed=seed: rank(seed, share(build, cache=cache)) for seed in seeds))
        assert results == [rank(seed, build) for seed in seeds]
        assert re.findall("builds for itself|not using another", log) == notices


def from_pythons_state(torch):
    generator = random.Random(0)
    generator.setstate(random.getstate())
    return generator.random()


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        from_pythons_state,
        lambda torch: int(np.random.get_state()[1][0]),
        lambda torch: torch.rand(1, generator=torch.Generator().manual_seed(torch.initial_seed())).item(),
        lambda torch: torch.rand(1, generator=torch.Generator().set_state(torch.random.get_rng_state())).item(),
    ],
)
def test_a_seed_that_the_builder_looks_up_is_an_input(build, cache):
    torch = pytest.importorskip("torch")

    def rank(seed, function):
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(seed)
        return function()

    shared = share(lambda: (build(torch), os.getpid()), cache=cache)
    for seeds in ((1, 2), (3, 3)):
        results, _ = on_ranks(*(lambda seed=seed: rank(seed, shared) for seed in seeds))
        values, builders = zip(*results)
        assert list(values) == [rank(seed, lambda: build(torch)) for seed in seeds]
        assert len(set(builders)) == len(set(seeds))


def test_a_builder_that_seeds_at_random_leaves_the_ranks_apart():
    build = share(lambda: (random.seed(0), random.seed()))
    first, second = on_ranks(*[lambda: (build(), random.random())] * 2)[0]
    assert first != second


def test_a_forked_generator_of_torch_stays_each_ranks_own():
    torch = pytest.importorskip("torch")

    def build():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(1)
            return torch.rand(1).item()

    def rank(seed, function):
        torch.manual_seed(seed)
        return function(), torch.rand(1).item()

    results, _ = on_ranks(*(lambda seed=seed: rank(seed, share(build)) for seed in (1, 2)))
    assert results == [rank(seed, build) for seed in (1, 2)]


class Small:
    def __init__(self):
        self.records = [1]


def test_a_dropped_object_goes_without_the_collector():
    def rank():
        gc.disable()
        return weakref.ref(share(Small)())() is None

    assert on_ranks(rank, rank)[0] == [True, True]


def test_torchs_seed_reaches_the_gpus_of_every_rank():
    torch = pytest.importorskip("torch")
    manual_seed = torch.manual_seed

    def rank(seed):
        torch.manual_seed(seed)
        gpu_seeds, original = [], torch.cuda.manual_seed_all
        torch.cuda.manual_seed_all = lambda seed: (gpu_seeds.append(seed), original(seed))
        builder = share(lambda: (manual_seed(5), torch.rand(1), os.getpid())[2])()
        return builder, gpu_seeds, torch.initial_seed(), torch.rand(1).item()

    (first, second), _ = on_ranks(lambda: rank(1), lambda: rank(2))
    assert first == second and first[1:3] == ([5], 5)


def test_a_file_that_the_job_rewrites_is_read_again(tmp_path):
    def reads(text=None):
        def rank():
            if text:
                (tmp_path / "labels").write_text(text)
            return share(lambda path: (path.read_text(), os.getpid()))(tmp_path / "labels")

        return rank

    def too_early():
        with pytest.raises(FileNotFoundError):
            reads()()

    (_, a, same, b, again), _ = on_ranks(too_early, reads("a"), reads(), reads("bb"), reads())
    assert (a[0], b[0]) == ("a", "bb") and same == a and again == b


def in_tqdm():
    from tqdm import tqdm

    return next(iter(tqdm((os.environ["RANK"] for _ in range(1)), disable=None)))


def in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: os.getenv("RANK")).result()


def in_a_forked_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(os.getenv, ["RANK"])


def in_an_import():
    import reads_the_rank

    return reads_the_rank.RANK


@pytest.mark.parametrize("ask", [in_tqdm, in_a_pool, in_a_forked_pool, in_an_import])
def test_a_builder_that_asks_for_its_rank_gets_its_own(ask, tmp_path, monkeypatch):
    (tmp_path / "reads_the_rank.py").write_text("import os; RANK = os.environ['RANK']")
    monkeypatch.syspath_prepend(tmp_path)
    ranks = [lambda rank=rank: os.environ.update(RANK=rank) or share(ask)() for rank in "01"]
    assert on_ranks(*ranks, together=True)[0] == ["0", "1"]


def test_a_tensor_in_shared_memory_stays_shared_with_the_ranks_own_workers():
    torch = pytest.importorskip("torch")

    def rank(number):
        epoch = share(lambda: {"epoch": torch.zeros(1).share_memory_()})()["epoch"]
        worker = multiprocessing.get_context("fork").Process(target=epoch.add_, args=(number,))
        worker.start()
        worker.join()
        return epoch.item()

    assert on_ranks(lambda: rank(1), lambda: rank(2))[0] == [1, 2]


def test_a_thread_that_the_builder_starts_goes_on_in_every_rank(tmp_path):
    def build():
        threading.Timer(0.3, (tmp_path / str(os.getpid())).write_text, ["written"]).start()

    def rank():
        share(build)()
        mine = tmp_path / str(os.getpid())
        return wait_until(lambda: mine.exists() and mine.read_text())

    assert on_ranks(rank, rank)[0] == ["written"] * 2


TOOLS = {
    "an earlier pool": ("old = multiprocessing.Pool(1)", "old.map(abs, [-2])[0]"),
    "a forkserver pool": ("", "multiprocessing.get_context('forkserver').Pool(1).apply(abs, [-2])"),
    "a Manager": ("", "multiprocessing.Manager().list([2])[0]"),
    "joblib": ("import joblib", "joblib.Parallel(2)([joblib.delayed(abs)(-2)])[0]"),
    "polars": (
        "import polars as p; sums = lambda: p.DataFrame({'a': [1, 1] * 10**5}).unique().height + 1; sums()",
        "sums()",
    ),
    "scikit-learn": (
        "import sklearn.cluster as c; fit = lambda: c.KMeans(2).fit([[n] for n in range(999)]).n_clusters; fit()",
        "fit()",
    ),
    "torch's threads": (
        "import torch; torch.ones(600, 600) @ torch.ones(600, 600)",
        "torch.set_num_threads(2) or int((torch.ones(600, 600) @ torch.ones(600, 600))[0, 0]) // 300",
    ),
}


def test_pools_and_threaded_libraries_work_in_a_builder():
    steps = [
        f"{before}\nprint({tool!r}, lightcoco.share(lambda: {use})())"
        for tool, (before, use) in TOOLS.items()
        if not before.startswith("import ") or find_spec(re.split(r"\W", before)[1])
    ]
    lines = python("-c", "\n".join(["import lightcoco, multiprocessing", *steps])).stdout.splitlines()
    assert len(lines) == len(steps) and all(line.endswith(" 2") for line in lines), lines


def test_the_watching_ends_with_the_build():
    def watched():
        return [
            random.seed,
            np.random.seed,
            dict(vars(json._default_decoder)),
            dict(vars(type(os.environ))),
            dict(vars(sys.__stdin__.buffer.raw)),
        ]

    before, during = watched(), share(lambda: [repr(each) for each in watched()])()
    assert watched() == before and all(map(operator.ne, during, map(repr, before)))


def test_a_waiting_rank_looks_a_few_times_a_second(tmp_path):
    def build():
        (tmp_path / "started").touch()
        time.sleep(2)

    def waits():
        wait_until((tmp_path / "started").exists)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        share(build)()
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before

    assert on_ranks(share(build), waits, together=True)[0][1] < 60


def test_it_holds_no_descriptors():
    share(int)()
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    results = [share(lambda: [*containers(), np.arange(1e5)])() for _ in range(3)]
    assert len(os.listdir("/proc/self/fd")) == before and type(results[2][0]) is SharedList


def test_the_folder_must_be_private(private_cache):
    file = share(records)()._slots.tables[0].source
    pickled = pickle.dumps(file)  # as a spawned worker gets it
    file.path.parent.chmod(0o770)
    with pytest.raises(LightCocoError, match="mode 700"):
        pickle.loads(pickled)
    file.path.parent.chmod(0o700)
    (top,) = private_cache.iterdir()
    top.chmod(0o755)
    with pytest.raises(LightCocoError, match="mode 700"):
        share(int)()
    top.chmod(0o700)
    if os.geteuid() == 0:
        os.chown(file.path, 12345, -1)
        with pytest.raises(LightCocoError, match="another user"):
            pickle.loads(pickled)
        os.chown(top, 12345, -1)
        with pytest.raises(LightCocoError, match="that you own"):
            share(int)()


def test_a_list_of_classes_stays_a_real_list():
    assert type(share(lambda: [f"class {n}" for n in range(13_204)])()) is list


def test_it_needs_no_torch():
    python("-c", "import sys, lightcoco; assert lightcoco.share(int)('3') == 3 and 'torch' not in sys.modules")


def test_a_large_part_that_cannot_be_mapped_is_reported(caplog):
    share(lambda: [bytes(1000) for _ in range(5000)])()
    assert not caplog.text
    share(lambda: bytes(5 << 20))()
    assert "each rank holds its own copy" in caplog.text and "5.0 MiB" in caplog.text
