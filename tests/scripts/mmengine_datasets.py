"""mmdet's and mmpose's own dataset classes on two ranks."""

import copy
import hashlib
import multiprocessing
import os
import pickle
import random
import re
import sys

import numpy as np
from mmdet import datasets
from mmdet.evaluation import CocoMetric
from mmengine.dataset import BaseDataset, ClassBalancedDataset
from mmpose.datasets import CocoDataset as PoseDataset


class Sampled(BaseDataset):
    def load_data_list(self):
        return [{"n": random.random()} for _ in range(9)]


def make():
    common = {"data_prefix": {"img": "images"}, "filter_cfg": {"filter_empty_gt": True, "min_size": 32}}
    named = {**common, "metainfo": {"classes": ("c1", "c2", "c3")}}
    coco = datasets.CocoDataset(ann_file="a.json", pipeline=[lambda record: record["img_id"]], **named)
    print(f"has an array: {isinstance(coco.data_bytes, np.ndarray)}")
    yield coco
    yield coco.get_subset([5, 1, 700])
    yield ClassBalancedDataset(coco, 0.9)
    yield datasets.CocoDataset(ann_file="small.json", **named)
    yield datasets.Objects365V2Dataset(ann_file="a.json", indices=900, **named)
    yield datasets.LVISV1Dataset(ann_file="a.json", **named)
    unpacked = datasets.CocoDataset(
        ann_file="a.json", indices=[7, 3, 3, -1, 9], serialize_data=False, lazy_init=True, **named
    )
    unpacked.full_init()
    unpacked.data_list[3]["instances"].clear()
    yield copy.deepcopy(unpacked)
    yield datasets.ODVGDataset(
        ann_file="a.jsonl", label_map_file="labels.json", data_prefix={"img": ""}, return_classes=True
    )
    yield PoseDataset(ann_file="a.json", data_mode="topdown", data_prefix={"img": "images"})
    yield datasets.CocoDataset(ann_file="left.json", **named)
    yield Sampled()


def scores():
    metric = CocoMetric("a.json", sort_categories=True, classwise=True)
    metric.dataset_meta = {"classes": ("c1", "c2", "c3")}
    found = {"bboxes": np.array([[2.0, 3, 12, 14]]), "scores": np.ones(1), "labels": np.zeros(1, int)}
    return metric.compute_metrics([({"img_id": n}, {"img_id": n, **found}) for n in range(1, 500)])


def rank(number, barrier):
    random.seed(number)
    np.set_printoptions(threshold=sys.maxsize, floatmode="unique")
    with open(f"rank{number}", "w") as file:
        print(number or scores(), file=file)
        for dataset in make():
            records = [dataset.get_data_info(index) for index in range(len(dataset))]
            item = re.sub("0x[0-9a-f]+", "", repr(dataset[1]))  # mmpose's holds the dataset, with its address
            state = [records, item, dataset.metainfo, getattr(dataset, "cat_ids", None)]
            print(type(dataset).__name__, len(dataset), hashlib.md5(repr(state).encode()).hexdigest(), file=file)
            if isinstance(dataset, datasets.LVISV1Dataset):
                print(pickle.loads(pickle.dumps(dataset)).get_cat_ids(7), file=file)
                print(f"owns its bytes: {dataset.data_bytes.flags.owndata}")  # one write, or the ranks interleave
    barrier.wait()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    barrier = multiprocessing.Barrier(2, timeout=200)
    ranks = [multiprocessing.get_context("fork").Process(target=rank, args=(n, barrier)) for n in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(max(abs(process.exitcode) for process in ranks))
