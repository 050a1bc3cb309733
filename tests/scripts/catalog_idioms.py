"""What scripts and forks do with detectron2's catalog. It knows nothing of lightcoco, and prints a line for each."""

import collections
import copy
import functools
import hashlib
import inspect
import itertools
import json
import logging
import os
import random
import sys
import types
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from detectron2.data import DatasetCatalog, DatasetFromList, MetadataCatalog, build, datasets
from detectron2.data.datasets import coco
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Boxes, Instances

logging.getLogger("detectron2").setLevel(logging.ERROR)
os.chdir(sys.argv[1])
RANK = int(os.environ.get("RANK", sys.argv[2]))
sys.path.insert(0, "")
get, lines = DatasetCatalog.get, []


def show(label, value):
    is_long = hasattr(value, "__len__") and len(value) > 9
    lines.append(f"{label}: {f'{len(value)} {hashlib.md5(repr(value).encode()).hexdigest()}' if is_long else value}")


def register(name, function):
    DatasetCatalog.register(name, function)
    try:
        show(name, get(name))
    except (AssertionError, KeyError) as error:
        return show(name, [type(error), str(error)])
    show(f"{name}'s metadata", sorted(MetadataCatalog.get(name).as_dict().items()))


def fork(name, old, new):
    """detectron2's own file, with one change."""
    source = inspect.getsource(coco).replace("from .. import", "from detectron2.data import")
    assert old in source
    Path(f"{name}_{RANK}").mkdir(exist_ok=True)
    Path(f"{name}_{RANK}/{name}.py").write_text(source.replace(old, new, 1))
    sys.path.insert(0, f"{name}_{RANK}")
    loader = import_module(name).load_coco_json
    register(name, lambda: loader("a.json", "images", name))


SORTED, APPEND = "img_ids = sorted(coco_api.imgs.keys())", "dataset_dicts.append(record)"
fork("laid_out", SORTED, "img_ids = sorted(  # in order\n coco_api.imgs.keys(),\n)")
fork("capped", SORTED, f"{SORTED}[:1000]")
fork("by_class", SORTED, "img_ids = sorted({i for c in cat_ids for i in coco_api.catToImgs[c][:100]})")
fork("keep_list", SORTED, "img_ids = [i for i in json.load(open('keep.json')) if i in coco_api.imgs]")
fork("existing", APPEND, f"os.path.exists(record['file_name']) and {APPEND}")
fork("shadowed", "def load_coco_json", "def sorted(x, key=None): return list(x)\ndef load_coco_json")

for name in "ab":
    datasets.register_coco_instances(name, {}, f"{name}.json", "images")
datasets.register_lvis_instances("lvis_v1", {}, "lvis.json", "coco/")
things = {"thing_dataset_id_to_contiguous_id": {1: 0}, "stuff_dataset_id_to_contiguous_id": {200: 1}}
datasets.register_coco_panoptic("panoptic", things, "images", "images", "panoptic.json")
datasets.register_coco_panoptic_separated("p", {}, "images", "images", "panoptic.json", "images", "small.json")
for name in ("a", "lvis_v1", "panoptic", "p_separated"):
    show(name, get(name))
    show(f"{name}'s metadata", sorted(MetadataCatalog.get(name).as_dict().items()))


def load(name, file="a.json"):
    return coco.load_coco_json(file, "images", name)


def forgiving():
    records = load("forgiving")
    try:
        return records[:7]
    except BaseException:
        return records


def logged():
    with open(f"log{RANK}", "a") as log:
        log.write("once")
    return load("logged")[::2]


def describing():
    metadata = MetadataCatalog.get("describing")
    records = load("describing")
    metadata.count = len(records)
    metadata.colors.append("green")
    del metadata.stale
    return records


def counting():
    global CALLS
    CALLS += 1
    return load("counting")[:CALLS]


def registering():
    DatasetCatalog["late"] = list
    return load("registering")[:3]


def own_shard():
    return load("shard")[SHARD]


CALLS, SHARD, KEPT, FILES = 0, slice(RANK, None, 2), [], [["a.json"], ["b.json"]][RANK]
cached = functools.lru_cache(None)(load)
palette = types.SimpleNamespace(colors=["red"])
MetadataCatalog.get("describing").set(colors=palette.colors, stale=1)
random.seed(RANK)
register("partial", functools.partial(coco.load_coco_json, "a.json", "images", "partial", ["area"]))
register("alias", lambda: get("a"))
register("both", lambda: get("a") + get("b"))
register("large", lambda: [{**each, "points": [n / 7 for n in range(300)]} for each in load("large")])
register("unnamed", lambda: coco.load_coco_json("a.json", "images"))
register("repeated ids", lambda: load("repeated ids", "repeated.json"))
register("minival", lambda: load("minival", "minival.json"))
register("by name", lambda: load("by name"))
register("by file", lambda: load("by file", "left.json")[1:])
register("sampled", lambda: random.sample(load("sampled"), 50))
register("ranked", lambda: load("ranked")[int(os.environ.get("RANK", RANK)) :: 2])
register("own files", lambda: [record for file in FILES for record in load("own files", file)])
register("kept", lambda: KEPT.append(load("kept")) or KEPT[0])
register("cached", lambda: cached("cached")[:])
for function in (forgiving, logged, describing, counting, registering, own_shard):
    register(function.__name__, function)
get("cached")[5]["seen"] = True
show("side effects", [CALLS, palette.colors, "late" in DatasetCatalog, len(KEPT[0]), get("cached")[5].get("seen")])
show("the log", [Path(f"log{RANK}").read_text()])
os.remove(f"log{RANK}")

for name in ("a", "both", "large"):
    d = get(name)
    d[7]["source"] = 1
    for place, record in enumerate(d):
        if place > 2000:
            record["annotations"][:] = record["annotations"][:1]
    twin = copy.deepcopy(d)
    twin[9]["annotations"].append({"category_id": 0})
    show(f"{name} edited", d)
    show(f"{name} deep copy", twin)
    random.shuffle(d)
    show(f"{name} shuffled", d)
    d.sort(key=lambda record: -record["image_id"])
    d.extend(get("b"))
    show(f"{name} sorted and extended", [] + d)  # noqa: RUF005
    show(f"{name} as JSON", json.dumps(d, default=str))
    wrapped = DatasetFromList(d, copy=False)
    wrapped[0]["lost"] = True
    show(f"{name} behind DatasetFromList", [isinstance(d, list), wrapped[0]])
    records = build.get_detection_dataset_dicts([name, "b"], min_keypoints=1, check_consistency=False)
    show(f"{name} filtered", records)
    factors = functools.partial(RepeatFactorTrainingSampler.repeat_factors_from_category_frequency, records, 0.6)
    show(f"{name} repeat factors", factors().tolist())
    records.reverse()
    records[-1]["annotations"][0]["category_id"] = 9
    show(f"{name} repeat factors after edits", factors().tolist())

with_source = [get("a"), get("b")]
for source, records in enumerate(with_source):
    for record in records:
        record["dataset_source"] = source
show("sources", collections.Counter(record["dataset_source"] for record in itertools.chain(*with_source)))

stock, build.filter_images_with_only_crowd_annotations = (
    build.filter_images_with_only_crowd_annotations,
    lambda d: d[:9],
)
show("a filter of the script's", build.get_detection_dataset_dicts("a"))
build.filter_images_with_only_crowd_annotations = stock


class Relabelling(COCOEvaluator):
    def __init__(self, name):
        super().__init__(name, distributed=False)
        for annotation in self._coco_api.loadAnns(self._coco_api.getAnnIds()):
            annotation["category_id"] = 1
        self._coco_api.createIndex()


datasets.register_coco_instances("small", {}, "small.json", "images")
datasets.register_coco_instances("small, left", {}, "small-left.json", "images")
for name in ("small", "small, left"):
    evaluator = Relabelling(name)
    evaluator.reset()
    for record in get(name):
        boxes = torch.tensor(np.reshape([each["bbox"] for each in record["annotations"]], (-1, 4))).float()
        boxes[:, 2:] += boxes[:, :2]
        found = Instances((48, 64), pred_boxes=Boxes(boxes), scores=torch.ones(len(boxes)))
        found.pred_classes = torch.zeros(len(boxes), dtype=torch.int64)
        evaluator.process([record], [{"instances": found}])
    show(f"AP of {name}", [round(evaluator.evaluate()["bbox"]["AP"])])

Path(f"printed{RANK}.txt").write_text("\n".join(lines))
