"""A LightCocoDataset that is registered in detectron2's catalog, against detectron2's own registration."""

import copy
import functools
import itertools
import pickle
import types
import uuid

import pytest
from helpers import annotation, assert_same, document, image, load, write

pytest.importorskip("detectron2")
import torch
from detectron2.data import DatasetCatalog, DatasetFromList, MetadataCatalog, get_detection_dataset_dicts
from detectron2.data import datasets as original
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.evaluation import COCOEvaluator
from detectron2.structures import Boxes, Instances
from scenes import write_scenes
from torch.utils.data import Subset

from lightcoco import LightCocoDataset
from lightcoco._move.once.effects import Effects, replay
from lightcoco._move.watching import Watches

IDS = "thing_dataset_id_to_contiguous_id"


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return str(write_scenes(tmp_path_factory.mktemp("scenes")))


def registered(function, prefix="set", **metadata):
    DatasetCatalog.register(name := f"{prefix}_{uuid.uuid4().int}", function)
    MetadataCatalog.get(name).set(**metadata)
    return name


def stock(function, *arguments, prefix="set", metadata=None):
    getattr(original, function)(name := f"{prefix}_{uuid.uuid4().int}", metadata or {}, *arguments)
    return name


def assert_alike(ours, theirs):
    assert_same(list(DatasetCatalog.get(ours)), DatasetCatalog.get(theirs))
    assert_same(*({**MetadataCatalog.get(name).as_dict(), "name": ""} for name in (ours, theirs)))


def average_precision(name, folder=None):
    """Of perfect boxes. The evaluator is made first, as in detectron2's tutorial."""
    evaluator = COCOEvaluator(name, distributed=False, output_dir=folder and str(folder))
    evaluator.reset()
    for record in DatasetCatalog.get(name):
        boxes = torch.tensor([each["bbox"] for each in record["annotations"]], dtype=torch.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        found = Instances((record["height"], record["width"]), pred_boxes=Boxes(boxes), scores=torch.ones(len(boxes)))
        found.pred_classes = torch.tensor([each["category_id"] for each in record["annotations"]], dtype=torch.int64)
        evaluator.process([record], [{"instances": found}])
    return round(evaluator.evaluate()["bbox"]["AP"], 6)


@pytest.fixture
def boxes(tmp_path):
    objects = [annotation(n, n % 8, category_id=[3, 7][n % 2], bbox=[n, 2, 9, 9], area=81) for n in range(1, 21)]
    categories = [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}]
    return write(tmp_path / "boxes.json", document(map(image, range(10)), objects, categories, info={}))


def test_records_and_metadata_are_those_of_register_coco_instances(scenes):
    name = registered(lambda: LightCocoDataset(scenes, "root", extra_annotation_keys=[]))
    assert_alike(name, stock("register_coco_instances", scenes, "root"))
    assert isinstance(DatasetCatalog.get(name), list)


def test_an_evaluator_that_is_made_first_finds_the_file(boxes):
    class Own(LightCocoDataset):
        pass

    def helper():
        return LightCocoDataset(boxes)

    module = types.ModuleType("project")
    module.load = helper
    made = LightCocoDataset(boxes)
    sent = pickle.loads(pickle.dumps(made))
    functions = [helper, lambda: module.load(), lambda: made, lambda d=sent: d, lambda: Own(boxes)]
    for function in [*functions, functools.partial(LightCocoDataset, boxes, filter_empty=True)]:
        assert average_precision(registered(function)) == 100


def own_lists(path):
    made = LightCocoDataset(path)
    return [
        lambda: list(LightCocoDataset(path)),
        lambda: [{**each, "source": 1} for each in made if each["annotations"]],
        lambda: [made[index] for index in range(len(made))],
        lambda: list(LightCocoDataset(made.path)),
    ]


def test_a_list_that_is_made_from_the_dataset_is_evaluated_by_the_files_ids(boxes):
    for function in own_lists(boxes):
        DatasetCatalog.get(name := registered(function))
        MetadataCatalog.get(name).json_file = str(boxes)
        assert average_precision(name) == average_precision(registered(function, json_file=str(boxes))) == 100


def test_a_list_that_is_evaluated_by_another_file_needs_the_mapping(boxes, tmp_path):
    other = str(write(tmp_path / "other.json", load(boxes)))
    name = registered(lambda: list(LightCocoDataset(boxes)), json_file=other)
    with pytest.raises(ValueError, match="another file"):
        average_precision(name)
    MetadataCatalog.get(name).set(**{IDS: {3: 0, 7: 1}})
    assert average_precision(name) == 100


def test_a_mapping_that_the_users_code_may_not_have_applied_is_refused(boxes):
    made = LightCocoDataset(boxes)
    others = [lambda: LightCocoDataset(boxes, transform=dict), lambda: made[:5] + list(made[5:])]
    for function in [*own_lists(boxes), *others]:
        with pytest.raises(ValueError, match=r"makes category 7 class 0, but it is class 1 .* your transform"):
            DatasetCatalog.get(registered(function, **{IDS: {7: 0, 3: 1}}))
        assert average_precision(registered(function, json_file=str(boxes), **{IDS: {3: 0, 7: 1}})) == 100


def test_own_code_gets_its_mapping_through_the_catalog(boxes):
    metadata = {"json_file": str(boxes), IDS: {7: 0, 3: 1}}
    made = LightCocoDataset(boxes)
    mapped, plain = registered(lambda: made, **metadata), registered(lambda: made)

    def swapped(name):
        records = list(DatasetCatalog.get(name))
        for each in itertools.chain.from_iterable(record["annotations"] for record in records):
            each["category_id"] = 1 - each["category_id"]
        return records

    for function in [
        lambda: [each for each in DatasetCatalog.get(mapped) if each["annotations"]],
        lambda: swapped(plain),
        lambda: Subset(made, [index for index, each in enumerate(made) if each["annotations"]]),
    ]:
        assert average_precision(registered(function, **metadata)) == 100


def test_a_rank_that_is_handed_the_list_by_another_knows_its_numbers(boxes):
    handed = []

    def shared():
        if handed:
            replay(handed[1])
        else:
            with Watches() as watches:
                effects = Effects()
                effects.start(watches)
                handed.extend([list(LightCocoDataset(boxes)), effects.pickled()])
        return handed[0]

    DatasetCatalog.get(name := registered(shared, json_file=str(boxes)))
    DatasetCatalog.remove(name)
    DatasetCatalog.register(name, shared)
    assert average_precision(name) == 100
    assert set(MetadataCatalog.get(name).as_dict()) == {"name", "json_file"}


def test_a_mapping_cannot_change_once_records_are_out(boxes):
    for function in [lambda: LightCocoDataset(boxes), *own_lists(boxes)]:
        DatasetCatalog.get(name := registered(function))
        with pytest.raises(ValueError, match="already given out"):
            MetadataCatalog.get(name).set(**{IDS: {7: 0, 3: 1}})
        MetadataCatalog.get(name).set(**{IDS: {3: 0, 7: 1}})
    mapping = {7: 0, 3: 1}
    records = DatasetCatalog.get(name := registered(lambda: LightCocoDataset(boxes), **{IDS: mapping}))
    mapping.update({3: 0, 7: 1})
    assert records[1]["annotations"][0]["category_id"] == 0  # a dog
    with pytest.raises(ValueError, match="already given out"):
        DatasetCatalog.get(name)


def test_metadata_calls_no_other_loader_and_needs_no_file(tmp_path):
    calls = []
    assert MetadataCatalog.get(registered(lambda: calls.append(1))).get("json_file") is None and not calls
    metadata = MetadataCatalog.get(registered(lambda: LightCocoDataset(tmp_path / "absent.json"), evaluator_type="x"))
    assert metadata.get("thing_classes") is None
    with pytest.raises(AttributeError, match=r"absent\.json"):
        _ = metadata.json_file


class FirstThree(LightCocoDataset):
    def __len__(self):
        return 3


def shifted(record):
    for each in record["annotations"]:
        each["bbox"][0] += 5
    return record


@pytest.mark.parametrize(
    "change",
    [
        lambda path: LightCocoDataset(path)[:3],
        lambda path: Subset(LightCocoDataset(path), [5, 1]),
        lambda path: LightCocoDataset(path)[:3] + LightCocoDataset(path)[6:],
        lambda path: LightCocoDataset(path, transform=shifted),
        lambda path: FirstThree(path),
        lambda path: LightCocoDataset(path)[6:] + Subset(list(LightCocoDataset(path)), [2]),
    ],
)
def test_other_records_than_the_files_are_their_own_ground_truth(boxes, tmp_path, change):
    name = registered(lambda: change(boxes))
    assert average_precision(name, tmp_path) == 100
    assert list(DatasetCatalog.get(name)) == list(change(boxes))
    assert MetadataCatalog.get(name).thing_classes == ["cat", "dog"]


def test_a_transform_runs_at_each_read_of_the_loader_but_for_records_that_the_script_has_seen(boxes):
    draws = itertools.count()
    name = registered(lambda: LightCocoDataset(boxes, transform=lambda record: {**record, "draw": next(draws)}))
    records = get_detection_dataset_dicts(name)
    records[2]["annotations"].clear()
    seen, twin = records[2]["draw"], copy.deepcopy(records)
    twin[2]["draw"] = None
    loaded = DatasetFromList(get_detection_dataset_dicts(name) + records, copy=False)
    assert len(loaded) == 16 and loaded[0]["draw"] != loaded[0]["draw"]
    assert loaded[10] == records[2] and (records[2]["draw"], records[2]["annotations"]) == (seen, [])


def test_a_file_that_repeats_ids_is_not_the_ground_truth(boxes, tmp_path):
    content = load(boxes)
    write(boxes, {**content, "annotations": [{**each, "id": each["id"] % 3} for each in content["annotations"]]})
    assert average_precision(registered(lambda: LightCocoDataset(boxes)), tmp_path) == 100


def test_joined_datasets_and_subclasses_are_filtered_and_sampled_as_their_records(scenes):
    class Emptied(LightCocoDataset):
        def __getitem__(self, index):
            record = super().__getitem__(index)
            return {**record, "annotations": record["annotations"][1:]}

    def join():
        whole = LightCocoDataset(scenes)
        return whole[::2] + Subset(whole, [3, 3, 0, 9]) + Emptied(scenes) + list(whole[:4]) + whole

    ours, theirs = (get_detection_dataset_dicts(registered(f), min_keypoints=1) for f in (join, lambda: list(join())))
    assert_same(list(ours), theirs)
    factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
    assert_same(factors(ours, 0.9).numpy(), factors(theirs, 0.9).numpy())


def test_items_are_filtered_by_what_they_hold(tmp_path):
    items = [{"file_name": f"{n}.jpg", "annotations": [{"category_id": 0}] * (n % 2)} for n in range(4)]
    path = write(tmp_path / "items.json", items)
    assert list(get_detection_dataset_dicts(registered(lambda: LightCocoDataset(path)))) == items[1::2]


def test_joined_files_must_agree_on_classes_or_be_given_them(scenes, boxes):
    def join():
        return LightCocoDataset(boxes) + LightCocoDataset(scenes)

    for metadata in ({}, {"thing_classes": ["a", "b", "c"]}):
        with pytest.raises(ValueError, match="different categories"):
            DatasetCatalog.get(registered(join, **metadata))
    with pytest.raises(ValueError, match=r"lacks the categories \[20\]"):
        DatasetCatalog.get(registered(join, **{IDS: {3: 0, 7: 1}}))
    records = DatasetCatalog.get(registered(join, **{IDS: {3: 2, 7: 1, 20: 0}}))
    assert [each["category_id"] for each in records[1]["annotations"]] == [1, 1, 1]


@pytest.mark.parametrize("is_read_first", [False, True])
def test_the_users_metadata_wins(boxes, is_read_first):
    name = registered(lambda: LightCocoDataset(boxes))
    if is_read_first:
        assert MetadataCatalog.get(name).thing_classes == ["cat", "dog"]
    metadata = MetadataCatalog.get(name).set(thing_classes=["Hund", "Katze"], evaluator_type="mine")
    metadata.set(**{IDS: {7: 0, 3: 1}})
    assert average_precision(name) == 100
    assert (metadata.thing_classes, metadata.evaluator_type) == (["Hund", "Katze"], "mine")
    assert DatasetCatalog.get(name)[1]["annotations"][0]["category_id"] == 0  # a dog
    with pytest.raises(AssertionError, match="different value"):
        metadata.evaluator_type = "another"


def test_metadata_that_is_edited_in_place_wins_too(boxes):
    name = registered(lambda: LightCocoDataset(boxes))
    MetadataCatalog.get(name).thing_classes[0] = "Katze"
    DatasetCatalog.get(name)
    assert MetadataCatalog.get(name).thing_classes == ["Katze", "dog"]


def test_a_name_that_is_registered_again_describes_its_new_file(scenes, boxes):
    name = registered(lambda: LightCocoDataset(scenes))
    assert MetadataCatalog.get(name).json_file == scenes
    DatasetCatalog.remove(name)
    DatasetCatalog.register(name, lambda: LightCocoDataset(boxes))
    assert average_precision(name) == 100


@pytest.mark.parametrize("prefix", ["lvis_v1", "lvis_v0.5_cocofied", "mine"])
def test_lvis(tmp_path, prefix):
    pytest.importorskip("lvis")
    images = [image(n, coco_url=f"http://example.org/val2017/{n}.jpg", neg_category_ids=[n]) for n in (3, 1, 2)]
    for each in images:
        del each["file_name"]
    outlines = [annotation(n, 3 - n % 2, category_id=13 + n, segmentation=[[1, 1, 5, 1, 5, 5]]) for n in range(5)]
    categories = [{"id": n, "name": f"c{n}"} for n in range(13, 18)]
    path = str(write(tmp_path / "lvis.json", document(images, outlines, categories)))
    name = registered(lambda: LightCocoDataset(path, "coco"), prefix)
    if prefix != "mine":
        assert_alike(name, stock("register_lvis_instances", path, "coco/", prefix=prefix))
    else:
        assert [each["category_id"] for each in DatasetCatalog.get(name)[1]["annotations"]] == [1, 3]
        assert MetadataCatalog.get(name).get(IDS)[14] == 1 and MetadataCatalog.get(name).thing_classes[1] == "c14"


def test_panoptic_is_registered_as_detectron2s_own_coco(corpus_file, tmp_path):
    path = str(corpus_file("panopticapi-panoptic.json"))
    first = load(path)["annotations"][0]["file_name"]
    for file in (first, first.replace(".png", ".jpg")):
        (tmp_path / file).touch()
    name = registered(lambda: LightCocoDataset(path, str(tmp_path), panoptic_root=str(tmp_path)))
    metadata = original.builtin_meta._get_builtin_metadata("coco_panoptic_standard")
    metadata = {key: value for key, value in metadata.items() if not key.endswith("_colors")}
    assert MetadataCatalog.get(name).evaluator_type == "coco_panoptic_seg"
    assert_alike(name, stock("register_coco_panoptic", str(tmp_path), str(tmp_path), path, metadata=metadata))
    assert LightCocoDataset(path)[0]["pan_seg_file_name"] == f"{path[:-5]}/{first}"


@pytest.mark.parametrize(("prefix", "images"), [("words_train", [1]), ("words_test", [1, 2, 3])])
def test_scene_text_goes_by_its_registered_name(tmp_path, prefix, images):
    words = [annotation(n, n, bezier_pts=list(range(16)), rec=[code, 96, 96]) for n, code in ((1, 5), (2, 96))]
    path = write(tmp_path / "text.json", document(map(image, (1, 2, 3)), words))
    name = registered(lambda: LightCocoDataset(path, format="deepsolo"), prefix)
    assert (MetadataCatalog.get(name).evaluator_type, MetadataCatalog.get(name).json_file) == ("text", str(path))
    assert [record["image_id"] for record in DatasetCatalog.get(name)] == images


def test_a_name_changes_neither_a_subset_nor_a_file_without_annotations(tmp_path):
    words = [annotation(n, n, bezier_pts=list(range(16)), rec=[5, 96, 96]) for n in (2, 4)]
    path = write(tmp_path / "text.json", document(map(image, range(1, 5)), words))
    name = registered(lambda: Subset(LightCocoDataset(path, format="deepsolo"), [0, 1]), "val")
    assert [record["image_id"] for record in DatasetCatalog.get(name)] == [2, 4]
    bare = write(tmp_path / "bare.json", document(map(image, range(1, 5)), []))
    assert len(DatasetCatalog.get(registered(lambda: LightCocoDataset(bare, format="deepsolo")))) == 4


def test_scene_text_keeps_edits_to_its_arrays(tmp_path):
    words = [annotation(n, n, bezier_pts=list(range(16)), rec=[5, 96, 96]) for n in range(600)]
    path = write(tmp_path / "text.json", document(map(image, range(600)), words))
    records = DatasetCatalog.get(registered(lambda: LightCocoDataset(path, format="deepsolo")))
    expected = list(LightCocoDataset(path, format="deepsolo"))
    for each in (records, expected):
        for index in range(0, 600, 3):
            each[index]["annotations"][0]["polyline"][0] += index
    assert_same(list(DatasetFromList(records, copy=False)), expected)
