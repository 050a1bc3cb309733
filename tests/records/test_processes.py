"""What a reading process can count on: its memory, its forks, and torch's view of its arrays."""

import sys

import pytest
from helpers import annotation, document, image, many, python, write

import lightcoco

PRIVATE_MEMORY = """
import sys, psutil
sys.modules["torch"] = None
import lightcoco
from lightcoco._tools.watch.sampler import sample_process

def growth(work):
    before = sample_process(psutil.Process()).anonymous
    kept = work()
    return (sample_process(psutil.Process()).anonymous - before) >> 20

dataset = lightcoco.LightCocoDataset(sys.argv[1], filter_empty=True)
dataset[0]
print(growth(lambda: [sum(1 for record in dataset) for epoch in range(3)]), growth(lambda: list(dataset)))
"""

FORK_DURING_FIRST_USE = """
import os, pickle, signal, sys, threading
sys.modules["torch"] = None
import lightcoco
from lightcoco._serve.records import dataset

pickled = pickle.dumps(lightcoco.LightCocoDataset(sys.argv[1]))
inside, select = threading.Event(), dataset.select
dataset.select = lambda *arguments: (inside.set(), threading.Event().wait())
threading.Thread(target=len, args=[pickle.loads(pickled)], daemon=True).start()
inside.wait()
dataset.select = select
if os.fork() == 0:
    signal.alarm(20)
    os._exit(len(pickle.loads(pickled)))
print(os.WEXITSTATUS(os.wait()[1]))
"""

WRITE_THROUGH_TORCH = """
import sys, lightcoco, torch

dataset = lightcoco.LightCocoDataset(sys.argv[1], format="coco")
for values in dataset.arrays(0).values():
    torch.from_numpy(values).zero_()
print(dataset.arrays(0)["boxes"].tolist(), dataset.arrays(0)["areas"].tolist())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_reading_keeps_private_memory_flat(tmp_path):
    store = lightcoco.convert(write(tmp_path / "a.json", many(20_000)))
    reading, keeping = map(int, python("-c", PRIVATE_MEMORY, store).stdout.split())
    assert reading <= 2 and keeping > 20


def test_a_fork_while_another_thread_opens_a_dataset(tmp_path):
    assert python("-c", FORK_DURING_FIRST_USE, write(tmp_path / "a.json", many(9))).stdout == "9\n"


def test_torch_may_write_to_arrays(tmp_path):
    pytest.importorskip("torch")
    bare = {key: value for key, value in annotation(1, 1).items() if key != "area"}
    path = write(tmp_path / "a.json", document([image(1)], [bare]))
    assert python("-c", WRITE_THROUGH_TORCH, path).stdout == "[[2.0, 3.0, 10.0, 12.0]] [nan]\n"
    lightcoco.verify(path)
