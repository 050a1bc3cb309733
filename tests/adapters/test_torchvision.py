import copy

import pytest
from coco_files import examples, instances, write_with_pictures
from helpers import assert_same, convert_in_pieces, document, image, write

from lightcoco import COCO, LightCocoDataset, RecordError
from tools.twin_records import as_a_worker_gets_it

torchvision = pytest.importorskip("torchvision")
import torch  # noqa: E402

from lightcoco.torchvision import CocoDetection  # noqa: E402


@pytest.fixture
def arguments(tmp_path):
    return str(tmp_path / "images"), str(write_with_pictures(tmp_path, instances()))


def test_samples_are_torchvisions(arguments):
    options = {"transform": lambda picture: picture.tobytes(), "target_transform": lambda target: target[::-1]}
    actual = CocoDetection(arguments[0], convert_in_pieces(arguments[1]), **options)
    expected = torchvision.datasets.CocoDetection(*arguments, **options)
    assert_same(list(actual.ids), expected.ids)
    assert_same(list(actual), list(expected), key_order=True)
    assert_same(actual[-1], expected[-1])
    assert repr(actual) == repr(expected)


@pytest.mark.parametrize("ids", [["b", "10", "9", "b"], [3, 1.5, 2**70, 3, -1], []])
def test_ids_are_sorted_and_distinct(tmp_path, ids):
    path = write(tmp_path / "ids.json", document(map(image, ids), []))
    assert_same(list(CocoDetection("", path).ids), torchvision.datasets.CocoDetection("", str(path)).ids)


def test_ids_that_cannot_be_sorted_are_refused(tmp_path):
    path = write(tmp_path / "ids.json", document([image(1), image("a")], []))
    with pytest.raises(RecordError, match=r'cannot be sorted.*LightCocoDataset\(format="coco"\)'):
        CocoDetection("", path)
    assert len(LightCocoDataset(path, format="coco")) == 2


def test_ids_can_be_edited_and_replaced(arguments):
    dataset = CocoDetection(*arguments)
    first, last = dataset[0], dataset[-1]
    dataset.ids.reverse()
    assert dataset[0] == last and list(dataset.coco.imgs) == [each["id"] for each in instances()["images"]]
    dataset.ids = dataset.ids[-2:]
    assert len(dataset) == 2 and dataset[1] == first and dataset.coco.loadImgs(dataset.ids)


def test_the_v2_wrapper_in_a_spawned_worker(arguments):
    keys = ["image_id", "boxes", "labels", "masks"]
    actual, expected = (
        torchvision.datasets.wrap_dataset_for_transforms_v2(kind(*arguments), target_keys=keys)
        for kind in (CocoDetection, torchvision.datasets.CocoDetection)
    )
    loader = torch.utils.data.DataLoader(actual, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    samples = list(loader)
    assert len(samples) == len(expected)
    for index, (picture, target) in enumerate(samples):
        assert picture.tobytes() == expected[index][0].tobytes()
        torch.testing.assert_close(target, expected[index][1], rtol=0, atol=0)


def test_a_deep_copy_of_the_v2_wrapper_follows_its_own_ids(arguments):
    seen = []
    for kind in (CocoDetection, torchvision.datasets.CocoDetection):
        original = torchvision.datasets.wrap_dataset_for_transforms_v2(kind(*arguments))
        twin = copy.deepcopy(original)
        assert type(twin.ids) is type(original.ids)
        twin._dataset.ids = twin.ids[5:8]
        original._dataset.ids = original.ids[::-1]
        seen.append([[each[index][1]["image_id"] for index in range(3)] for each in (twin, original)])
    assert seen[0] == seen[1]


def test_a_deep_copy_honours_a_subclass_state(arguments):
    class WithHandle(CocoDetection):
        def __getstate__(self):
            return {**vars(self), "handle": None}

    dataset = WithHandle(*arguments)
    dataset.handle = (line for line in ())
    twin = copy.deepcopy(dataset)
    assert twin.handle is None
    assert twin.ids == dataset.ids


class DetrStyle(CocoDetection):
    def __init__(self, folder, file):
        super().__init__(folder, file)
        self.extra = ["kept"]

    def __getitem__(self, index):
        _, target = super().__getitem__(index)
        return {"image_id": self.ids[index], "annotations": target}


def test_a_subclass_and_its_copies_stay_lazy(arguments):
    dataset, expected = DetrStyle(*arguments), torchvision.datasets.CocoDetection(*arguments)
    for twin in (dataset, copy.deepcopy(dataset), as_a_worker_gets_it(dataset)):
        assert isinstance(twin, torchvision.datasets.CocoDetection)
        assert isinstance(twin.coco, COCO)
        assert twin.extra == ["kept"]
        assert_same(twin[3], {"image_id": expected.ids[3], "annotations": expected[3][1]})
        assert list not in (type(twin.ids), type(twin.coco.dataset["annotations"]))


def test_the_example(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,), names = examples("torchvision.md"), {}
    exec(example, names)
    assert names["target"]["masks"].shape == (len(names["target"]["boxes"]), *names["image"].shape[1:])
