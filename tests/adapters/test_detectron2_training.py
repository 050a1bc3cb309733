"""detectron2's own loaders and evaluator, on lists and on lightcoco datasets."""

import copy
import logging
import pickle
import random
import uuid
from itertools import islice

import numpy as np
import pytest
from helpers import assert_same, convert_in_pieces, load, python, write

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
OPTIONS["proposals"] += OPTIONS["repeat factors"]  # which must find the index below the proposals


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
def test_the_first_50_batches_are_identical(files, option):
    one, two = (batches([register_list] * count, files, OPTIONS[option]) for count in (1, 2))
    assert len(one) == len(two) == 50
    assert_same(batches([register_class], files, OPTIONS[option]), one)
    for pair in ([register_lazy, register_lazy], [register_class, register_list], [register_list, register_lazy]):
        assert_same(batches(pair, files, OPTIONS[option]), two)


@pytest.mark.parametrize("option", ["boxes", "proposals"])
def test_the_test_loader(files, option):
    cfgs = [configure([registrar], files, OPTIONS[option]) for registrar in (register_list, register_lazy)]
    expected, actual = ([plain(batch) for batch in build_detection_test_loader(c, c.DATASETS.TEST[0])] for c in cfgs)
    assert len(expected) == 24
    assert_same(actual, expected)


def register_class(name, metadata, path, root, **options):
    DatasetCatalog.register(name, lambda: LightCocoDataset(path, root, **options))
    MetadataCatalog.get(name).set(**metadata)


def test_building_a_loader_reads_a_record_or_two_at_most(files, monkeypatch):
    reads, read = [], LightCocoDataset.__getitem__
    monkeypatch.setattr(LightCocoDataset, "__getitem__", lambda self, at: reads.append(at) or read(self, at))
    for registrars in ([register_list, register_class], [register_class] * 2, [register_lazy] * 2):
        reads.clear()
        loader = build_detection_train_loader(configure(registrars, files, OPTIONS["keypoints"] + OPTIONS["proposals"]))
        assert len(reads) <= 2
    next(iter(loader))
    assert len(reads) > 2


def test_only_the_records_that_were_edited_repeated_or_put_in_are_read(files, monkeypatch):
    names = []
    for name in register([register_list, register_lazy], [files[0]] * 2):
        records = DatasetCatalog.get(name)
        records[5]["annotations"].clear()
        records += [records[7], copy.deepcopy(records[9])]
        random.Random(0).shuffle(records)
        DatasetCatalog.register(f"{name} edited", lambda records=records: records)
        names.append(f"{name} edited")
    reads, read = set(), LightCocoDataset.__getitem__
    monkeypatch.setattr(LightCocoDataset, "__getitem__", lambda self, at: reads.add(at) or read(self, at))
    expected, actual = map(get_detection_dataset_dicts, names)
    factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
    assert_same(factors(actual, 0.9).numpy(), factors(expected, 0.9).numpy())
    assert 7 in reads and len(reads) <= 4  # 5, 7, 9 and the first
    assert_same(list(actual), expected)


def test_filters_and_repeat_factors_see_a_transform(files):
    def drop_common(record):
        return {**record, "annotations": [each for each in record["annotations"] if each["category_id"]]}

    def register_as_list(name, metadata, path, root):
        DatasetCatalog.register(name, lambda: list(LightCocoDataset(path, root, transform=drop_common)))

    registrars = [
        register_as_list,
        lambda *arguments: register_class(*arguments, transform=drop_common),
        register_class,
    ]
    listed, lazy, plain = (get_detection_dataset_dicts(register([each], files)) for each in registrars)
    assert [record["image_id"] for record in lazy] == [record["image_id"] for record in listed]
    assert len(lazy) < len(plain)
    factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
    assert_same(factors(lazy, 0.9).numpy(), factors(listed, 0.9).numpy())
    direct = LightCocoDataset(files[0], transform=drop_common)
    assert_same(factors(direct, 0.9).numpy(), factors(list(direct), 0.9).numpy())


def test_a_late_import_is_refused_once_and_reaches_a_lazy_config(files):
    expected = get_detection_dataset_dicts(register([register_list], files))
    script = """
import sys
from detectron2.config import LazyCall, instantiate
from detectron2.data import DatasetCatalog, get_detection_dataset_dicts
config = LazyCall(get_detection_dataset_dicts)(names="a")
def load():
    from lightcoco import LightCocoDataset
    return LightCocoDataset(sys.argv[1])
DatasetCatalog.register("a", load)
try:
    instantiate(config)
except ImportError as error:
    print("top of the file" in str(error))
records = instantiate(config)
print(type(records).__name__, [record["image_id"] for record in records])
"""
    ids = [record["image_id"] for record in expected]
    assert len(ids) < 24 and python("-c", script, files[0]).stdout == f"True\nSharedList {ids}\n"


def test_a_dataset_that_the_first_release_pickled_still_loads(files):
    """Its state is rebuilt here, since a pickle holds the absolute path of its store."""

    def as_released(name, **state):
        module, kind = name.split(".")
        stream = pickle.dumps(state, 2)[2:-1]
        return pickle.loads(f"clightcoco._detectron2.{module}\n{kind}\n".encode() + b")\x81" + stream + b"b.")

    dataset = LightCocoDataset(files[0])
    state = {key: value for key, value in dataset.__getstate__().items() if key != "_store"}
    old = as_released("edits.InPlaceOfList", **state, _generation=str(dataset._store.folder))
    proposed = as_released("training.WithProposals", _dataset=old, _proposals=[{"boxes": n} for n in range(24)])
    joined = as_released("training.Joined", datasets=[proposed, old], cumulative_sizes=[24, 48], parts=[old, old])
    assert_same(list(joined), [*({**record, "boxes": n} for n, record in enumerate(dataset)), *dataset])
    assert_same(joined[22:27:2], list(joined)[22:27:2])
    assert len(random.sample(joined, 3)) == 3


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


@pytest.mark.parametrize("registrar", [register_list, register_lazy, register_class])
def test_datasets_with_other_classes_are_refused(files, tmp_path, registrar):
    content = load(files[1])
    content["categories"][0]["name"] = "another"
    names = register([registrar] * 2, [files[0], write(tmp_path / "other.json", content)])
    with pytest.raises(ValueError, match="different metadata"):
        get_detection_dataset_dicts(names)


@pytest.mark.parametrize("registrar", [register_lazy, register_class])
def test_the_catalogs_lists_keep_edits(files, registrar):
    names = register([registrar], files)
    for records in (DatasetCatalog.get(names[0]), get_detection_dataset_dicts(names)):
        assert len(random.sample(records, 3)) == 3 and records[1:3] == list(records)[1:3]
        for record in records:
            record["source"] = 1
        random.shuffle(records)
        assert [record["source"] for record in records] == [1] * len(records)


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


@pytest.mark.parametrize("registrar", [register_lazy, register_class])
@pytest.mark.parametrize("registered", ["json", "store"])
def test_the_evaluator_needs_only_the_store(tmp_path, registered, registrar):
    path = write_scenes(tmp_path)
    expected = evaluate(*register([register_list], [path]))
    assert 0 < expected["bbox"]["AP"] < 100
    store = convert_in_pieces(path)
    path.unlink()
    assert_same(evaluate(*register([registrar], [path if registered == "json" else store])), expected)
