"""Records are held once the script searches their list again and again."""

import pytest
from helpers import many, python, write

SCRIPT = """
import sys, time
from pycocotools.coco import COCO
from lightcoco._move import room

clock, free = [0], iter(eval(sys.argv[4]))
time.process_time, room.free_memory = lambda: clock[0], lambda: next(free)
coco = COCO(sys.argv[1])
records, passes = coco.dataset["annotations"], int(sys.argv[2])
for _ in range(passes):
    for record in records:
        record["seen"] = record.get("seen", 0) + 1
    clock[0] += float(sys.argv[3])
assert {record["seen"] for record in coco.anns.values()} == {passes}
print(len(records._slots.tables[0].held) == len(records))
"""


@pytest.mark.parametrize(
    ("passes", "seconds_between", "free", "notice"),
    [
        (20, 0, [1e9, 1e9], "now held"),
        (5, 0, [], None),
        (20, 60, [], None),
        (20, 0, [1e5], "too large"),
        (20, 0, [1e9, 1e8], "too large"),
    ],
    ids=["searches", "a constructor", "epochs", "no room", "other ranks take the room"],
)
def test_only_a_list_that_is_searched_and_fits_is_held(tmp_path, passes, seconds_between, free, notice):
    (tmp_path / "a.py").write_text(SCRIPT)
    file = write(tmp_path / "a.json", many(1500))
    done = python("-m", "lightcoco", "run", "--pycocotools", tmp_path / "a.py", file, passes, seconds_between, free)
    assert done.stdout.splitlines()[-1] == str(notice == "now held")
    assert notice in done.stderr if notice else "again and again" not in done.stderr
