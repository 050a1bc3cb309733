"""Letting records go: no edit is overlooked, an edit costs few bytes, and each step is whole or not made."""

import copy
import gc
import pickle
import random
import struct
import sys
import tracemalloc
import weakref

import numpy as np
import psutil
import pytest
from helpers import ROOT, python

from lightcoco._containers import FreshList, SharedList, graph, keeper
from lightcoco._kernel import backend, is_compiled
from lightcoco._move import moving
from tools import twin_coco, twin_records
from tools.twin_records import as_a_worker_gets_it, edit, exactly

compiled = pytest.mark.skipif(not is_compiled(), reason="the kernel is not compiled")


@pytest.mark.parametrize("seed", range(8))
def test_records_of_every_shape_stay_equal_to_real_ones(seed):
    twin_records.play(seed)


@pytest.mark.parametrize("seed", range(4))
def test_coco_stays_equal_to_pycocotools(seed):
    twin_coco.play(seed)


@pytest.mark.parametrize("target", ["records", "coco"])
def test_the_plain_twin_does_too(target):
    assert "no difference" in python("-m", "tools.fuzz_keeper", target, "--plain", "--rounds", "3", cwd=ROOT).stdout


class Boxes:
    def __len__(self):
        return 6000

    def __getitem__(self, index):
        return {"id": index, "bbox": [index / 7, 2.5, 3, 4], "segmentation": [[n / 3 for n in range(40)]], "kind": 1}


@pytest.fixture
def boxes():
    return SharedList.over(Boxes())


def pickled(records):
    return FreshList(SharedList(records))


def keeper_of(records):
    return records._slots.tables[0]


@compiled
@pytest.mark.parametrize(
    "change",
    [
        lambda record: record.pop("segmentation"),
        lambda record: record.update(kind=2),
        lambda record: record.update(source=np.int64(3)),
        lambda record: record["segmentation"][0].insert(20, 0.5),
    ],
)
def test_only_the_difference_is_kept(boxes, change):
    real = list(map(Boxes().__getitem__, range(len(boxes))))
    for each in (boxes, real):
        for record in each:
            change(record)
    assert len(keeper_of(boxes).held) < 100
    assert 0 < keeper_of(boxes).private_bytes < 40 * len(boxes)
    assert exactly(boxes) == exactly(real)


@compiled
def test_edits_in_every_epoch_do_not_pile_up(boxes):
    for _ in range(12):
        for record in boxes:
            record["kind"] += 1
    assert keeper_of(boxes).private_bytes < 40 * len(boxes)
    assert {record["kind"] for record in boxes} == {13}


def test_an_edit_that_is_undone_is_forgotten(boxes):
    boxes[3]["kind"] = 2
    assert list(keeper_of(boxes).changes()) == [3]
    boxes[3]["kind"] = 1
    assert not keeper_of(boxes).changes()


@compiled
def test_edits_can_be_read_from_a_file_and_changed_again(boxes):
    for round in range(2):
        for index in range(round, len(boxes), 2):
            boxes[index]["kind"] = index
        keeper_of(boxes).sweep()
        keeper_of(boxes).share_edits(np.copy)
        assert keeper_of(boxes).private_bytes == 0
    boxes[4]["kind"] = 1
    for twin in (boxes, copy.deepcopy(boxes), as_a_worker_gets_it(boxes)):
        assert [record["kind"] for record in twin] == [0, 1, 2, 3, 1, *range(5, len(boxes))]


@compiled
def test_records_that_are_all_held_share_their_numbers(boxes):
    held = list(boxes)
    assert held[-1]["segmentation"][0][5] is held[-2]["segmentation"][0][5]
    assert held == list(map(Boxes().__getitem__, range(len(boxes))))


def test_records_that_were_held_for_long_go_once_they_are_dropped(boxes):
    held = [record["bbox"] for record in boxes[:3000]]
    held[7][0] = "edited"
    del held
    assert sum(1 for _ in boxes[3000:]) == 3000 and len(keeper_of(boxes).held) < 500
    keeper_of(boxes).sweep()
    assert not keeper_of(boxes).held and boxes[7]["bbox"][0] == "edited"


def test_a_chain_of_records_does_not_overflow_the_stack(boxes):
    for index in range(1, len(boxes)):
        boxes[index]["previous"] = boxes[index - 1]
    keeper_of(boxes).sweep()
    assert boxes[-1]["previous"]["previous"] is boxes[-3]


@compiled
def test_a_source_that_changes_is_noticed():
    class Changing(Boxes):
        kind = 1

        def __getitem__(self, index):
            return {**super().__getitem__(index), "kind": self.kind}

    records = SharedList.over(source := Changing())
    records[0]["id"] = -1
    keeper_of(records).sweep()
    source.kind = 2
    with pytest.raises(RuntimeError, match="its source now gives another"):
        records[0]


def test_an_interrupted_release_loses_nothing(boxes, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    boxes[0]["tags"] = {"only pickle can write a set"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(keeper.Keeper, "_pickled_edit", interrupt)
        list(map(len, boxes))
    boxes.append({"id": "new"})
    assert (boxes[-1], len(boxes[0]["tags"])) == ({"id": "new"}, 1)


@pytest.mark.parametrize("over", [np.frombuffer, lambda memory: np.ndarray(1, "d", memory)])
def test_an_array_on_the_programs_memory_stays_on_it(boxes, over):
    memory = bytearray(8)
    boxes[0]["array"] = over(memory)
    keeper_of(boxes).sweep()
    memory[:] = struct.pack("d", 2.5)
    assert boxes[0]["array"][0] == 2.5


def test_an_equal_array_on_the_programs_memory_is_an_edit():
    records, memory = SharedList.over(pickled([{"array": np.zeros(1)}])), bytearray(8)
    records[0]["array"] = np.frombuffer(memory)
    keeper_of(records).sweep()
    memory[:] = struct.pack("d", 2.5)
    assert records[0]["array"][0] == 2.5


def test_what_a_pickle_would_change_stays_as_it_is(boxes):
    log, sets = [], [set(random.Random(seed).sample(range(91), 6)) for seed in range(50)]
    boxes[99]["note"] = log.append
    for seed in range(50):
        boxes[seed]["classes"] = set(random.Random(seed).sample(range(91), 6))
    keeper_of(boxes).sweep()
    boxes[99]["note"](1)
    assert log == [1] and [list(each["classes"]) for each in boxes[:50]] == list(map(list, sets))


@compiled
@pytest.mark.parametrize("large", [tuple(map(str, range(1000))), "x" * 5000], ids=["tuple", "text"])
def test_a_large_value_is_not_copied_into_every_record(boxes, large):
    for record in boxes[:300]:
        record["names"] = large
    keeper_of(boxes).sweep()
    assert keeper_of(boxes).private_bytes == 0 and boxes[7]["names"] is large


@compiled
def test_an_iterator_can_be_saved_and_copied(boxes):
    items = iter(boxes[:300])
    next(items)
    assert next(pickle.loads(pickle.dumps(items))) == next(copy.copy(items)) == next(items) == boxes[1]
    assert sum(1 for _ in items) == 298 and list(copy.copy(items)) == []


@compiled
def test_the_kernel_frees_its_own_memory():
    records = pickled(list(map(Boxes().__getitem__, range(1000))))

    def heap_after(rounds):
        for _ in range(rounds):
            for record in SharedList.over(records):
                record["segmentation"].append("x" * 2000)
        return psutil.Process().memory_info().rss

    before = heap_after(2)
    assert heap_after(20) - before < 5 << 20  # a leak of the snapshots would be 10 MB, and of the edits 40


def test_views_of_one_array_stay_views(boxes):
    whole = np.zeros((3, 4))
    boxes[0].update(rows=whole[1:], column=whole[::-1, 2])
    del whole
    keeper_of(boxes).sweep()
    boxes[0]["rows"][1] = 7
    keeper_of(boxes).sweep()
    assert boxes[0]["column"].tolist() == [7, 0, 0]


@compiled
def test_records_with_arrays_views_and_any_text_are_let_go(boxes):
    def change(record):
        whole = np.arange(12.0).reshape(3, 4)
        record.update(
            rows=whole[1:], column=whole[::-1, 2], own=np.ones(2, "i4"), texts=["é", "猫", "😀", b"", "a" * 99]
        )

    change(boxes[0]), change(real := Boxes()[0])
    keeper_of(boxes).sweep()
    assert not keeper_of(boxes).held and exactly(boxes[0]) == exactly(real)


def test_a_fresh_list_has_every_edit(boxes):
    held = boxes[1]
    assert not keeper_of(boxes).may_have_changes()
    held["kind"] = 2
    assert FreshList(boxes)[1]["kind"] == 2
    del held
    assert FreshList(boxes)[1]["kind"] == 2 and not keeper_of(boxes).held


def test_edits_survive_in_records_that_link_to_others():
    def world():
        records = [[{"n": n, "score": 0.0, "box": np.zeros(2)}, [1, 0]] for n in range(600)]
        return {"records": records, "groups": {n: records[n::200] for n in range(200)}}

    ours, real, draw = world(), world(), random.Random(0)
    assert moving.move(ours, 500).files
    for seed in range(600):
        name, index = draw.choice(list(real)), draw.randrange(200)
        for each in (ours, real):
            edit(each[name][index], random.Random(seed))
    assert exactly(ours) == exactly(real)


def test_no_python_object_leaks():
    def work():
        for seed in range(2):
            twin_records.play(seed)
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()

    work()
    watched = [twin_records.Colour.RED, np.dtype("d"), np.float64]
    before = list(map(sys.getrefcount, watched))
    tracemalloc.start()
    work()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < 30_000 and list(map(sys.getrefcount, watched)) == before


def test_a_list_that_its_own_record_holds_is_collected():
    records = SharedList.over(Boxes())
    records[0]["all"], gone = records, weakref.ref(keeper_of(records))
    del records
    gc.collect()
    assert gone() is None


@compiled
def test_the_kernel_finds_the_parts_that_python_finds():
    level = [*twin_records.Records(0), *twin_records.LEAVES, {"a": []}, {twin_records.Colour.RED}]
    assert list(map(id, backend.parts_of(level))) == list(map(id, graph._plain_referents(level)))
