"""detectron2's own loaders and evaluator, on lists and on lightcoco datasets."""

import logging
import pickle
import random
import uuid
from itertools import islice

import numpy as np
import pytest
from helpers import assert_same, convert_in_pieces, load, write

pytest.importorskip("detectron2")
import torch
from detectron2.config import get_cfg
from detectron2.data import (
    DatasetCatalog,
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from detectron2.data.datasets import register_coco_instances as register_list
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Boxes, Instances
from detectron2.utils import logger as detectron2_logger
from detectron2.utils.env import seed_all_rng
from scenes import KEYPOINTS, write_scenes

from lightcoco import LightCocoDataset
from lightcoco.detectron2 import register_coco_instances as register_lazy

OPTIONS = {
    "boxes": [],
    "masks": ["MODEL.MASK_ON", True],
    "keypoints": ["MODEL.KEYPOINT_ON", True, "MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE", 2],
    "unfiltered": ["DATALOADER.FILTER_EMPTY_ANNOTATIONS", False],
    "ungrouped": ["DATALOADER.ASPECT_RATIO_GROUPING", False],
    "repeat factors": ["DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler", "DATALOADER.REPEAT_THRESHOLD", 0.9],
    "proposals": ["MODEL.LOAD_PROPOSALS", True],
    "workers": ["DATALOADER.NUM_WORKERS", 2, "MODEL.MASK_ON", True],
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    paths = [write_scenes(folder, name, seed=seed) for seed, name in enumerate(["first", "second"])]
    for path in paths:
        convert_in_pieces(path)
        ids = [image["id"] for image in load(path)["images"]]
        rng = np.random.RandomState(0)
        boxes = [np.hstack([rng.rand(5, 2) * 20, 22 + rng.rand(5, 2) * 20]) for _ in ids]
        proposals = {"ids": ids, "boxes": boxes, "objectness_logits": [rng.rand(5) for _ in ids]}
        path.with_suffix(".pkl").write_bytes(pickle.dumps(proposals))
    return paths


def register(registrars, files):
    names = [f"scenes_{uuid.uuid4().hex}" for _ in registrars]
    for registrar, name, path in zip(registrars, names, files):
        registrar(name, KEYPOINTS, str(path), str(path.parent))
    return tuple(names)


def configure(registrars, files, options):
    cfg = get_cfg()
    cfg.DATASETS.TRAIN = cfg.DATASETS.TEST = register(registrars, files)
    proposals = tuple(str(path.with_suffix(".pkl")) for path in files[: len(registrars)])
    cfg.DATASETS.PROPOSAL_FILES_TRAIN = cfg.DATASETS.PROPOSAL_FILES_TEST = proposals
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (50, 72), 50
    cfg.SOLVER.IMS_PER_BATCH, cfg.DATALOADER.NUM_WORKERS = 2, 0
    cfg.merge_from_list(options)
    return cfg


def plain(value):
    if isinstance(value, Instances):
        return plain(value.get_fields())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    value = getattr(value, "tensor", getattr(value, "polygons", value))
    return value.numpy().copy() if isinstance(value, torch.Tensor) else value


def batches(registrars, files, options):
    cfg = configure(registrars, files, options)
    seed_all_rng(7)
    return [plain(batch) for batch in islice(build_detection_train_loader(cfg), 50)]


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("kinds", ["lazy", "lazy lazy", "lazy list", "list lazy"])
def test_the_first_50_batches_are_identical(files, kinds, option):
    registrars = [register_lazy if kind == "lazy" else register_list for kind in kinds.split()]
    expected = batches([register_list] * len(registrars), files, OPTIONS[option])
    assert len(expected) == 50
    assert_same(batches(registrars, files, OPTIONS[option]), expected)


@pytest.mark.parametrize("option", ["boxes", "proposals"])
def test_the_test_loader(files, option):
    cfgs = [configure([registrar], files, OPTIONS[option]) for registrar in (register_list, register_lazy)]
    expected, actual = ([plain(batch) for batch in build_detection_test_loader(c, c.DATASETS.TEST[0])] for c in cfgs)
    assert len(expected) == 24
    assert_same(actual, expected)


def test_building_a_loader_reads_one_record_at_most(files):
    reads = []

    def register_counting(name, metadata, path, root):
        DatasetCatalog.register(name, lambda: LightCocoDataset(path, root, transform=lambda r: reads.append(r) or r))
        MetadataCatalog.get(name).set(**metadata)

    options = [*OPTIONS["keypoints"], *OPTIONS["repeat factors"], *OPTIONS["proposals"]]
    for registrars in ([register_list, register_counting], [register_counting, register_counting]):
        loader = build_detection_train_loader(configure(registrars, files, options))
    assert len(reads) == 1
    next(iter(loader))
    assert len(reads) > 2


def test_repeat_factors_are_exactly_detectron2s(files):
    lazy, listed = (get_detection_dataset_dicts(register([r, r], files), False) for r in (register_lazy, register_list))
    actual, expected = (
        RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(d, 0.9) for d in (lazy, listed)
    )
    assert len(expected.unique()) > 2
    assert_same(actual.numpy(), expected.numpy())


def test_the_class_histogram(files, caplog, monkeypatch):
    monkeypatch.setattr(np, "int", int, raising=False)  # detectron2 0.6 skips the histogram on a numpy without it
    tables = []
    for registrars in ([register_list] * 2, [register_lazy, register_list]):
        detectron2_logger._LOG_COUNTER.clear()
        caplog.clear()
        with caplog.at_level(logging.INFO, "detectron2"):
            get_detection_dataset_dicts(register(registrars, files), min_keypoints=1)
        tables.append([message for message in caplog.messages if "Distribution" in message])
    assert "middling" in tables[0][0]
    assert tables[1] == tables[0]


@pytest.mark.parametrize("registrar", [register_list, register_lazy])
def test_datasets_with_other_classes_are_refused(files, tmp_path, registrar):
    content = load(files[1])
    content["categories"][0]["name"] = "another"
    names = register([registrar] * 2, [files[0], write(tmp_path / "other.json", content)])
    with pytest.raises(ValueError, match="different metadata"):
        get_detection_dataset_dicts(names)


def test_list_idioms_work_or_warn(files, caplog):
    names = register([register_lazy], files)
    for records in (DatasetCatalog.get(names[0]), get_detection_dataset_dicts(names)):
        caplog.clear()
        assert len(random.sample(records, 3)) == 3 and list(records[1:3]) == list(records)[1:3]
        assert not caplog.messages
        for record in records:
            record["source"] = 1
        assert ["does not keep the edits" in message for message in caplog.messages] == [True]


def evaluate(name):
    evaluator = COCOEvaluator(name, distributed=False)
    evaluator.reset()
    for record in DatasetCatalog.get(name):
        boxes = torch.tensor([each["bbox"] for each in record["annotations"]], dtype=torch.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2] + record["image_id"] % 7
        found = Instances((record["height"], record["width"]), pred_boxes=Boxes(boxes), scores=boxes[:, 0] / 30)
        found.pred_classes = torch.tensor([each["category_id"] for each in record["annotations"]], dtype=torch.int64)
        evaluator.process([record], [{"instances": found}])
    return evaluator.evaluate()


@pytest.mark.parametrize("registered", ["json", "store"])
def test_the_evaluator_needs_only_the_store(tmp_path, registered):
    path = write_scenes(tmp_path)
    expected = evaluate(*register([register_list], [path]))
    assert 0 < expected["bbox"]["AP"] < 100
    store = convert_in_pieces(path)
    path.unlink()
    assert_same(evaluate(*register([register_lazy], [path if registered == "json" else store])), expected)
