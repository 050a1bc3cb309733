"""Operators and serialisers on the lazy containers of `COCO` and `share`, beside real ones."""

import json
import operator
import pickle
import random
from collections import defaultdict, deque
from functools import reduce

import orjson
import pytest
from helpers import document, image, python, write

from lightcoco import COCO, share

IDS = random.Random(0).sample(range(10**6), 3000)


def containers():
    return [image(id) for id in IDS], {id: image(id) for id in IDS}


@pytest.fixture(params=["COCO", "share"])
def lazy(request, tmp_path):
    if request.param == "COCO":
        coco = COCO(write(tmp_path / "a.json", document(map(image, IDS), [])))
        pair = coco.dataset["images"], coco.imgs
    else:
        pair = share(lambda: containers()[0])(), share(lambda: containers()[1])()
    assert {list, dict}.isdisjoint(map(type, pair))
    return pair


def augmented(left, right):
    left += right
    return left


ADDITIONS = {
    "+": lambda left, right: left + right,
    "sum": lambda left, right: sum([right], left),
    "add": lambda left, right: reduce(operator.add, [right], left),
    "+ after iadd": lambda left, right: operator.iadd([0], [0]) and left + right,
    "sum after iadd": lambda left, right: operator.iadd([0], [0]) and sum([right], left),
    "+=": augmented,
    "+= on a deque": lambda left, right: [type(augmented(deque(left), right))],
    "iadd": lambda left, right: reduce(operator.iadd, [right], left),
    "iadd after sum": lambda left, right: sum([1]) and operator.iadd(left, right),
    "__iadd__": lambda left, right: operator.__iadd__(left, right),
    "iconcat": lambda left, right: operator.iconcat(left, right),
}


def test_a_real_list_on_the_left_is_extended_only_in_place(lazy):
    for name, add in ADDITIONS.items():
        ours, real = ["first"], ["first"]
        result, expected = add(ours, lazy[0]), add(real, containers()[0])
        assert (len(ours), result is ours) == (len(real), expected is real), name
        assert list(result) == expected, name


@pytest.mark.parametrize("combine", [operator.sub, operator.or_, operator.xor, operator.and_])
def test_sets_made_of_keys_have_the_real_order(lazy, combine):
    ours, real = lazy[1].keys(), containers()[1].keys()
    for other in (set(IDS[:200]), {*IDS[100:], *range(500)}, IDS[:200]):
        assert list(combine(ours, other)) == list(combine(real, other))
        assert list(combine(other, ours)) == list(combine(other, real))
    assert list(combine(ours, ours)) == list(combine(real, real))


@pytest.mark.parametrize(
    "dump",
    [
        lambda value: json.dumps(value, default=str),
        lambda value: json.dumps(value, default=str, indent=1),
        lambda value: orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS),
    ],
)
def test_a_serialisers_default_never_gets_a_stand_in(lazy, dump):
    is_equal = dump([lazy, 1j]) == dump([containers(), 1j])  # pytest takes minutes to compare long texts
    assert is_equal


def test_nor_does_it_in_a_process_that_unpickled_one(lazy, tmp_path):
    code = "import json, pickle, sys; print(json.dumps(pickle.load(open(sys.argv[1], 'rb')), default=str))"
    for ours, real in zip(lazy, containers()):
        (tmp_path / "pickle").write_bytes(pickle.dumps(ours))
        is_equal = python("-c", code, tmp_path / "pickle").stdout == json.dumps(real) + "\n"
        assert is_equal


def test_json_and_yaml_write_the_real_thing(lazy):
    yaml = pytest.importorskip("yaml")
    ours, real = lazy[0][:300], containers()[0][:300]
    assert type(ours) is not list
    for dump in (json.dumps, yaml.dump, yaml.safe_dump):
        is_equal = dump([ours, ours]) == dump([real, real])
        assert is_equal
    with pytest.raises(TypeError, match="not JSON serializable"):
        json.dumps([lazy, 1j])


def test_orjsons_dumps_still_binds_no_self(lazy):
    class Codec:
        dumps = orjson.dumps

    assert Codec().dumps([1]) == b"[1]" and pickle.loads(pickle.dumps(orjson.dumps)) is orjson.dumps
    with pytest.raises(TypeError, match="not JSON serializable: complex"):
        orjson.dumps(1j)


def test_pandas_asks_a_defaultdict_for_its_default():
    pandas = pytest.importorskip("pandas")
    ours = share(lambda: defaultdict(int, dict.fromkeys(range(9000), 5)))()
    assert type(ours) is not defaultdict and pandas.Series([3, -1]).map(ours).tolist() == [5, 0]


def test_savemat_writes_the_items(tmp_path):
    matlab = pytest.importorskip("scipy.io")
    matlab.savemat(tmp_path / "a.mat", {"images": share(lambda: containers()[0])()})
    assert [each["id"].item() for each in matlab.loadmat(tmp_path / "a.mat")["images"][0]] == IDS
