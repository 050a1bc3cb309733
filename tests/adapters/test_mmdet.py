import copy
import pickle
import random
import shutil

import numpy as np
import pytest
from coco_files import examples, instances, write_with_pictures
from helpers import ROOT, VALID_CORPUS, annotation, assert_same, convert_in_pieces, document, image, load, write

from lightcoco import RecordError

datasets = pytest.importorskip("mmdet.datasets")
from mmdet.registry import DATASETS  # noqa: E402
from mmengine import Config, init_default_scope  # noqa: E402

from lightcoco.mmdet import CocoDataset  # noqa: E402

FILTER = {"filter_empty_gt": True, "min_size": 32}


@pytest.fixture
def path(tmp_path):
    path = write(tmp_path / "instances.json", instances())
    convert_in_pieces(path, block=8192, shard=32768)
    return path


def both(path, **options):
    options = {"ann_file": str(path), "data_prefix": {"img": "images"}, **options}
    # mmdet's own serialisation collects garbage, which is slow, and fails on an empty list.
    return CocoDataset(**options), datasets.CocoDataset(**options, serialize_data=False)


def infos(dataset):
    return [dataset.get_data_info(index) for index in range(len(dataset))]


def assert_agree(actual, expected):
    assert_same(infos(actual), infos(expected), key_order=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter_cfg": FILTER},
        {"filter_cfg": {"min_size": 50}},
        {"filter_cfg": FILTER, "test_mode": True},
        {"filter_cfg": FILTER, "metainfo": {"classes": ("dog",)}},
        {"metainfo": {"classes": ("hot dog", "person")}},
        {"filter_cfg": FILTER, "indices": 5},
        {"indices": -4},
        {"filter_cfg": FILTER, "indices": [3, -1, 3, 0]},
        {"return_classes": True, "caption_prompt": {"dog": {"prefix": "a "}}},
        {"data_root": "/data", "data_prefix": {"img": "a", "seg": "b"}},
        {"lazy_init": True, "filter_cfg": FILTER},
    ],
    ids=str,
)
def test_options(path, options):
    actual, expected = both(path, **options)
    assert_same(actual.get_data_info(-1), expected.get_data_info(-1))
    assert_agree(actual, expected)
    assert actual.get_cat_ids(1) == expected.get_cat_ids(1)
    assert (actual.cat_ids, actual.cat2label) == (expected.cat_ids, expected.cat2label)
    assert actual.cat_img_map[7] == expected.cat_img_map[7]
    assert type(actual.data_bytes) is not np.ndarray and "_real" not in vars(actual.data_bytes)


@pytest.mark.parametrize("name", VALID_CORPUS)
def test_real_files(corpus_file, name):
    path = corpus_file(name)
    try:
        classes = [category["name"] for category in load(path)["categories"]][::2]
    except (KeyError, TypeError):
        classes = []
    options = {"ann_file": str(path), "metainfo": {"classes": classes}, "filter_cfg": FILTER}
    options["data_prefix"] = {"img": ""}
    try:
        expected = datasets.CocoDataset(**options, serialize_data=False)
    except (KeyError, TypeError, ValueError, AssertionError):
        with pytest.raises(RecordError):
            CocoDataset(**options)
    else:
        assert_agree(CocoDataset(**options), expected)


def test_repeated_images_orphans_and_odd_values(tmp_path):
    images = [image("b", width=8), image(1), image(2, width=40.5), image("b"), image(3), image(4, height=31.5)]
    annotations = [
        *(annotation(id, owner) for id, owner in enumerate(["b", 2, 4, "nowhere"])),
        annotation(0, "nowhere", area=7, bbox=[1, 1, 5, 5]),
        {"id": 9, "image_id": 3, "category_id": 1, "ignore": 1},
    ]
    path = write(tmp_path / "odd.json", document(images, annotations))
    for wanted in (None, FILTER):
        assert_agree(*both(path, metainfo={"classes": ["thing"]}, filter_cfg=wanted))


@pytest.mark.parametrize(
    ("images", "annotations", "message"),
    [
        ([image(1)], [annotation(5, 1), annotation(5, 1)], r"not unique: annotations\[0\].id = 5"),
        ([image(1), image(2)], [annotation(5, 2, bbox=[])], r"images\[1\] \(id 2\)"),
        ([image(1)], [annotation(5, 1, area=None)], r"images\[0\]"),
        ([image(1, width="64")], [annotation(5, 1)], "numbers as width and height"),
        ([{"id": 1, "file_name": "a"}], [], r"images\[0\].*height"),
    ],
)
def test_bad_records_are_named_at_construction(tmp_path, images, annotations, message):
    path = write(tmp_path / "bad.json", document(images, annotations))
    with pytest.raises(RecordError, match=f"bad.json.*{message}"):
        CocoDataset(ann_file=str(path), data_prefix={"img": ""})


def test_a_missing_prefix_is_not_blamed_on_a_record(tmp_path):
    with pytest.raises(KeyError, match="img"):
        CocoDataset(ann_file=str(write(tmp_path / "a.json", document([image(1)], [annotation(5, 1, bbox=[])]))))


@pytest.mark.parametrize("serialize_data", [True, False])
def test_subsets_and_copies(path, serialize_data):
    options = {"ann_file": str(path), "data_prefix": {"img": ""}, "filter_cfg": FILTER}
    actual, expected = (kind(**options, serialize_data=serialize_data) for kind in (CocoDataset, datasets.CocoDataset))
    subsets = [dataset.get_subset([5, 1, 2, 7]).get_subset(-3) for dataset in (actual, expected)]
    assert_agree(*subsets)
    assert_agree(actual, expected)
    for dataset in (actual, expected):
        dataset.get_subset_(6)
    for twin in (actual, copy.deepcopy(actual), pickle.loads(pickle.dumps(actual))):
        assert_agree(twin, expected)
    for twin in (actual, copy.deepcopy(actual), subsets[0]):
        assert "_real" not in vars(twin.data_bytes) if serialize_data else type(twin.data_list) is not list
    assert b"lightcoco" not in pickle.dumps(vars(actual))
    with pytest.raises(AssertionError if serialize_data else IndexError):
        actual.get_subset([6])


def test_the_serialised_arrays_are_there_for_code_that_reads_them(path):
    actual, expected = both(path)
    assert pickle.loads(actual.data_bytes[: actual.data_address[0]].tobytes()) == expected.data_list[0]
    assert actual.data_bytes.nbytes == actual.data_address[-1] == np.max(actual.data_address - 1) + 1
    assert (actual.data_address == copy.deepcopy(actual).data_address).all()
    assert_agree(actual, expected)


@pytest.mark.parametrize("serialize_data", [True, False])
def test_edits_are_kept_where_mmdet_keeps_them(path, serialize_data):
    options = {"ann_file": str(path), "data_prefix": {"img": ""}, "serialize_data": serialize_data}
    pair = [kind(**options, return_classes=True) for kind in (CocoDataset, datasets.CocoDataset)]
    for dataset in pair:
        for info in dataset.data_list:
            for instance in info["instances"]:
                instance["bbox"][0] += 1
        del dataset.data_list[:2]
        dataset.get_data_info(3)["instances"].clear()
        dataset.cat2label.clear()
        dataset.data_prefix["img"] = "too late"
    assert len(pair[0].data_list) == len(pair[1].data_list)
    assert_agree(*pair)


def test_a_pickle_of_the_third_release_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/frozen/pickles", tmp_path / "pickles"))  # the path is relative
    dataset = pickle.loads((tmp_path / "pickles/mmdet.pickle").read_bytes())
    found = [(info["img_id"], info["proposals"], len(info["instances"])) for info in infos(dataset)]
    assert found == [(3, [3], 3), (1, [1], 3)] and dataset.cat_img_map[1][:3] == [0, 2, 4]


def test_a_subclass_parses_once(path):
    class Dropping:
        def parse_data_info(self, raw):
            info = super().parse_data_info(raw)
            info["instances"] = [each for each in info["instances"] if random.random() < 0.5]
            return {**info, "height": info["height"] - 20, "images": len(self.coco.imgs)}

    def build(base):
        random.seed(0)
        return type("Own", (Dropping, base), {})(ann_file=str(path), data_prefix={"img": ""}, filter_cfg=FILTER)

    actual, expected = build(CocoDataset), build(datasets.CocoDataset)
    for _ in range(3):
        assert_agree(actual, expected)


class Stock(datasets.CocoDataset):
    """Takes our class's place among the bases."""


class EditsWhenLoading:
    def load_data_list(self):
        data_list = super().load_data_list()
        for info in data_list:
            del info["instances"][1:]
        return data_list


class EditsWhenFiltering:
    def filter_data(self):
        for info in self.data_list:
            info["instances"].reverse()
        return super().filter_data()


class AddsWhenReading(datasets.CocoDataset):
    def get_data_info(self, idx):
        return {**super().get_data_info(idx), "extra": 1}


class OwnApi:
    class COCOAPI(datasets.api_wrappers.COCO):
        def load_anns(self, ids):
            return [{**record, "category_id": 7} for record in super().load_anns(ids)]


@pytest.mark.parametrize(
    "bases",
    [
        (EditsWhenLoading, None),
        (EditsWhenFiltering, None),
        (OwnApi, None),
        (None, AddsWhenReading),
        (None, datasets.CityscapesDataset),
        (None, datasets.Objects365V1Dataset),
        (None, datasets.Objects365V2Dataset),
        (datasets.Objects365V2Dataset, None),
        (None, datasets.LVISV1Dataset),
        (datasets.LVISV1Dataset, None),
    ],
    ids=lambda bases: "+".join(base.__name__ if base else "ours" for base in bases),
)
def test_a_class_that_loads_in_its_own_way(tmp_path, bases, caplog):
    if datasets.LVISV1Dataset in bases:
        pytest.importorskip("lvis")
    content = instances()
    for record in content["images"]:
        record.update(
            file_name=f"images/v2/patch3/{record['id']}.jpg",
            coco_url=f"http://images.cocodataset.org/patch3/{record['id']}.jpg",
        )
    path = write(tmp_path / "own.json", content)
    proposals = {f"patch3/{record['id']}.jpg": record["id"] for record in content["images"]}
    (tmp_path / "proposals.pkl").write_bytes(pickle.dumps(proposals))
    options = {
        "data_prefix": {"img": "train"},
        "metainfo": {"classes": ("person", "dog")},
        "filter_cfg": FILTER,
        "proposal_file": str(tmp_path / "proposals.pkl"),
        "serialize_data": bases[0] is EditsWhenLoading,
    }
    ours, theirs = (type("Own", tuple(each or base for each in bases), {}) for base in (CocoDataset, Stock))
    expected = theirs(ann_file=str(path), **options)
    # A class that comes first never hands the loading to ours, so it reads only JSON.
    sources = [path] if issubclass(bases[0] or object, datasets.CocoDataset) else [path, convert_in_pieces(path)]
    for source in map(str, sources):
        actual = ours(ann_file=source, **options)
        assert actual.ann_file == source
        assert_agree(actual, expected)
        assert_agree(actual.get_subset([2, 0]), expected.get_subset([2, 0]))
    stays_lazy = {EditsWhenLoading, EditsWhenFiltering, AddsWhenReading, datasets.CityscapesDataset}.intersection(bases)
    warnings = caplog.text.count("into memory, as mmdet does, since it has its own")
    assert warnings == (0 if stays_lazy else 2 * (len(sources) - 1))


def test_objects365s_paths(corpus_file):
    class Objects365(CocoDataset, datasets.Objects365V2Dataset):
        pass

    dataset = Objects365(ann_file=str(corpus_file("objects365-paths.json", "shapes")), data_prefix={"img": "train"})
    assert dataset.get_data_info(0)["img_path"] == "train/patch3/objects365_v2_1.jpg"


def test_proposals(path, tmp_path):
    proposals = {
        f"images/{record['file_name']}": {"bboxes": np.full((1, 4), record["id"])} for record in load(path)["images"]
    }
    (tmp_path / "proposals.pkl").write_bytes(pickle.dumps(proposals))
    assert_agree(*both(path, data_root=str(tmp_path), proposal_file="proposals.pkl", filter_cfg=FILTER))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: {"type": "ConcatDataset", "datasets": [inner, {**inner, "indices": 3}]},
        lambda inner: {"type": "RepeatDataset", "dataset": inner, "times": 2},
        lambda inner: {"type": "ClassBalancedDataset", "dataset": inner, "oversample_thr": 0.9},
        lambda inner: {"type": "MultiImageMixDataset", "dataset": inner, "pipeline": []},
    ],
)
def test_wrappers(path, wrap):
    init_default_scope("mmdet")
    options = {"ann_file": str(path), "data_prefix": {"img": ""}, "filter_cfg": FILTER}
    actual, expected = (DATASETS.build(wrap({"type": name, **options})) for name in ("LightCocoDataset", "CocoDataset"))
    assert_agree(actual, expected)
    assert_same(actual[len(actual) - 1], expected[len(expected) - 1])


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_with_pictures(tmp_path, instances())
    (tmp_path / "config.py").write_text(examples("mmdet.md")[0])
    init_default_scope("mmdet")
    config = Config.fromfile("config.py").train_dataloader.dataset
    actual, expected = DATASETS.build(config), DATASETS.build({**config, "type": "CocoDataset"})
    assert type(actual) is CocoDataset
    assert actual[0]["inputs"].equal(expected[0]["inputs"])
    masks = [dataset[0]["data_samples"].gt_instances.masks.masks for dataset in (actual, expected)]
    assert masks[0].any()
    assert_same(*masks)
