"""Records are held once the script searches their list again and again."""

import re

from helpers import many, python, write

# By the number of annotations: the passes, the seconds between them, the answers about free memory, and the notice.
CASES = {
    4500: (20, 0, [1e9, 1e9], "so they are now held"),
    4503: (5, 0, [], None),  # a constructor
    4506: (20, 60, [], None),  # epochs
    4509: (20, 0, [1e5], "which is slow"),
    4512: (20, 0, [1e9, 1e8], "which is slow"),  # other ranks take the room
}
SCRIPT = f"""
import time
from pycocotools.coco import COCO
from lightcoco._move import room

clock = 0
time.process_time, room.free_memory = lambda: clock, lambda: free.pop(0)
for count, (passes, seconds_between, free, _) in {CASES}.items():
    coco = COCO(f"{{count}}.json")
    records = coco.dataset["annotations"]
    for _ in range(passes):
        for record in records:
            record["seen"] = record.get("seen", 0) + 1
        clock += seconds_between
    assert all(record["seen"] == passes for record in coco.anns.values())
    print("held", len(records._slots.tables[0].held) == count)
"""


def test_only_a_list_that_is_searched_and_fits_is_held(tmp_path):
    (tmp_path / "a.py").write_text(SCRIPT)
    for count in CASES:
        write(tmp_path / f"{count}.json", many(count // 3))
    done = python("-m", "lightcoco", "run", "--pycocotools", "a.py", cwd=tmp_path)
    assert re.findall("held (.*)", done.stdout) == ["True", "False", "False", "False", "False"]
    notices = re.findall("list of (.*) records again and again, (so they are now held|which is slow)", done.stderr)
    assert notices == [(f"{count:,}", case[3]) for count, case in CASES.items() if case[3]]
