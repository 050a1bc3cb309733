"""Ways in which scripts build datasets, on two gloo ranks. It knows nothing of lightcoco.

Each rank writes what it saw to seen-RANK.json, and which containers were still real ones to real-RANK.json.
"""

import dataclasses
import functools
import gc
import hashlib
import inspect
import json
import os
import pickle
import random
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import ConcatDataset, DataLoader, Dataset
from tqdm import tqdm

RANK = int(os.environ["RANK"])
COUNT = 12_000
seen, real = {}, {}


def load(count=COUNT):
    return [{"id": n, "name": f"{n}.jpg", "points": [n + k / 7 for k in range(50)]} for n in range(count)]


def note(name, container, *others):
    seen[name] = [len(container), hashlib.md5(repr(container).encode()).hexdigest(), *others]
    real[name] = type(container) in (list, dict, defaultdict)


def use(dataset):
    return next(iter(DataLoader(dataset, collate_fn=len)))


class Made(Dataset):
    def __init__(self, build=load):
        self.records = build()

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return self.records[index]


class NoBase:
    def __init__(self, records):
        self.records = records

    __len__, __getitem__ = Made.__len__, Made.__getitem__


class Indexed(Made):
    def __init__(self, records, by_tens=True):
        self.by_tens = defaultdict(list)
        for record in records:
            record["seen"] = True
            self.by_tens[record["id"] // 10].append(record)
        self.records = list(self.by_tens)


def what_the_code_depends_on():
    import reads_the_rank

    def under_fork_rng():
        with torch.random.fork_rng():
            return load(COUNT + int(torch.randint(999, ())))

    def in_a_pool():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: load(2 * COUNT)[dist.get_rank() :: 2]).result()

    def sets_globals():
        from PIL import ImageFile

        ImageFile.LOAD_TRUNCATED_IMAGES = reads_the_rank.SET = True
        return load()

    def makes_a_folder():
        os.makedirs(f"out{RANK}")
        return random.sample(load(), COUNT)

    torch.manual_seed(RANK), random.seed(RANK)
    builders = {
        "in tqdm": lambda: list(tqdm(each for each in load(2 * COUNT) if each["id"] % 2 == dist.get_rank())),
        "in a pool": in_a_pool,
        "rank from an import": lambda: load(2 * COUNT)[reads_the_rank.RANK :: 2],
        "fork_rng": under_fork_rng,
        "initial_seed": lambda: random.Random(torch.initial_seed()).sample(load(), COUNT),
        "sets globals": sets_globals,
        "makes a folder": makes_a_folder,
    }
    for name, build in builders.items():
        made = Made(build)
        use(made)  # a build that fits in the heap that earlier ones freed looks small, and is moved only here
        note(name, made.records)
    seen["globals"] = [sys.modules["PIL.ImageFile"].LOAD_TRUNCATED_IMAGES, reads_the_rank.SET]
    os.rmdir(f"out{RANK}")


def threaded_libraries():
    import polars
    from sklearn.cluster import KMeans

    def compute():
        return polars.DataFrame({"a": [1, 2] * 10**5}).unique().height + KMeans(2).fit(np.eye(300)).n_clusters

    compute()
    note("polars and scikit-learn", Made(lambda: load(COUNT + compute())).records)


class Temporary:
    def __init__(self, path):
        self.path, self.padding = path, list(range(300))

    def __del__(self):
        self.path.unlink(missing_ok=True)


def what_must_stay():
    def with_files():
        Path(f"temporary{RANK}").touch()
        return [Temporary(Path(f"temporary{RANK}")) for _ in range(9000)]

    note("empty cache", Made(lambda: [None] * 3_000_000).records)
    note("full cache", Made(lambda: [np.zeros((128, 128, 3), np.uint8) for _ in range(500)]).records)
    objects = Made(with_files)
    gc.collect()
    seen["files of objects"], real["objects"] = Path(f"temporary{RANK}").exists(), type(objects.records) is list
    tensors = Made(lambda: [torch.full((600,), n) for n in range(5000)]).records
    seen["stack"], real["tensors"] = int(torch.stack(tensors).sum()), type(tensors) is list
    late = Made(lambda: [*load(), {"id": torch.ones(1)}])
    note("one tensor among records", late.records)
    parts = ConcatDataset([Made(lambda: load(300)) for _ in range(100)])
    use(parts)
    real["parts"] = type(parts.datasets) is list and type(parts.datasets[0].records) is list


class WithEpoch(Made):
    def __init__(self):
        super().__init__()
        self.epoch, self.table = torch.zeros(1), np.zeros(5_000_000)
        self.alias = self.epoch.numpy()
        self.classes = [f"class {n}" for n in range(13_204)]
        self.example, self.points = self.records[5], self.records[6]["points"]
        for record in self.records:
            record["classes"] = self.classes if record["id"] < 99 else None
        self.ids = random.sample(range(COUNT), COUNT)
        self.before = [id(each) for each in (self.epoch, self.table, self.classes, self.example, self.points)]


def identities():
    made = WithEpoch()
    made.example["edited"], made.alias[0] = True, 3
    made.points.append(-1)
    now = [id(each) for each in (made.epoch, made.table, made.classes, made.example, made.points)]
    same = made.records[5] is made.example and made.records[7]["classes"] is made.classes
    note("held records", made.records[:300], now == made.before, same, made.epoch.item(), made.table.flags.owndata)
    note("classes", made.classes)


class Threaded(Made):
    def __init__(self):
        super().__init__()
        self.go_on = True
        self.thread = threading.Thread(target=self.mark, name="marker")
        self.thread.start()

    def mark(self):
        self.marked = 0
        while self.go_on or self.marked < 500:
            self.records[self.marked % COUNT]["marks"] = self.records[self.marked % COUNT].get("marks", 0) + 1
            self.marked += 1
            time.sleep(0.0005)


def threads():
    made = Threaded()
    real["under a thread"] = type(made.records) is list
    made.go_on = False
    made.thread.join()
    use(made)
    seen["no write is lost"] = sum(each.get("marks", 0) for each in made.records) == made.marked
    real["after the thread"] = type(made.records) is list


class Registry:
    __slots__ = ("records",)
    latest = None


def holders():
    global GLOBAL
    GLOBAL, slotted, table = load(), Registry(), {}
    Registry.latest = slotted.records = table["records"] = GLOBAL
    made = NoBase(GLOBAL)
    use(made)
    GLOBAL.append("added")
    note("everywhere", GLOBAL, made.records is GLOBAL is Registry.latest is slotted.records is table["records"])
    GLOBAL = Registry.latest = None

    mine = load()
    made = NoBase(mine)
    use(made)
    mine.append("added")
    note("a variable", made.records, made.records is mine)

    def make_loader():
        records = load()
        return DataLoader(NoBase(records), collate_fn=len)

    loader = make_loader()
    next(iter(loader))
    note("a variable that has gone", loader.dataset.records)


def arguments():
    content = json.loads(json.dumps({"annotations": load()}))
    made = Indexed(content["annotations"])
    use(made)
    content["annotations"][3]["later"] = True
    note("part of a json.load", content["annotations"])
    note("its index", made.by_tens, made.by_tens[0][3] is content["annotations"][3], made.by_tens[-1])


def rebuilt():
    made = Made()
    everything = NoBase(made.records)
    made.records = [each for each in made.records if each["id"] % 50]
    for each in made.records:
        each["edited"] = True
    del each
    use(made)
    made.records[0]["last"] = True
    note("rebuilt", made.records, everything.records[1].get("last"))


@dataclasses.dataclass
class Declared(Dataset):
    records: list
    __len__, __getitem__ = Made.__len__, Made.__getitem__


def classes():
    made = Declared(load())
    use(made)
    note("a dataclass", made.records)
    seen["signature"] = [inspect.getfullargspec(Indexed.__init__).args, str(inspect.signature(Indexed))]
    made = Made(functools.partial(load))
    method = ["fork", "spawn"][RANK]
    batches = DataLoader(made, 4000, num_workers=1, collate_fn=pickle.dumps, multiprocessing_context=method)
    seen["workers"] = [pickle.loads(batch)[-1] for batch in batches]


if __name__ == "__main__":
    sys.path.insert(0, "")
    dist.init_process_group("gloo")
    for part in sys.argv[1:]:
        globals()[part]()
        dist.barrier()
    Path(f"seen-{RANK}.json").write_text(json.dumps(seen))
    Path(f"real-{RANK}.json").write_text(json.dumps(real))
    dist.destroy_process_group()
