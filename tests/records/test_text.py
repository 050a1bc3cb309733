"""The scene-text formats."""

import numpy as np
import pytest
from helpers import SHARED, annotation, convert_in_pieces, document, image, load, write

from lightcoco import LightCocoDataset, RecordError

FORMATS = {"deepsolo": "deepsolo", "deepsolopp": "deepsolo++", "adelaidet": "adelaidet"}
STRAIGHT = [0, 0, 2, 0, 4, 0, 6, 0, 6, 3, 4, 3, 2, 3, 0, 3]


def word(id, image_id, **fields):
    return annotation(id, image_id, **{"bezier_pts": STRAIGHT, "rec": [5, 96, 96], **fields})


def assert_matches(actual, expected):
    if isinstance(expected, dict) and "dtype" in expected:
        assert (actual.dtype, actual.shape) == (expected["dtype"], np.shape(expected["array"]))
        np.testing.assert_allclose(actual, expected["array"], rtol=0, atol=1e-9)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key, value in expected.items():
            assert_matches(int(actual[key]) if key == "bbox_mode" else actual[key], value)
    elif isinstance(expected, list):
        assert type(actual) is list and len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_matches(*pair)
    else:
        assert repr(actual) == repr(expected)


@pytest.mark.parametrize("name", sorted(path.name for path in SHARED.glob("expected/*.json")))
def test_the_original_loaders_values(name, shared, corpus_file):
    expected = load(shared / "expected" / name)
    options = {{"voc_size_cfg": "voc_size", "num_pts_cfg": "num_points"}[k]: v for k, v in expected["options"].items()}
    path, format = corpus_file(expected["source"]), FORMATS[name.split("-")[0]]
    dataset = LightCocoDataset(
        path, expected["image_root"], format=format, dataset_name=expected["dataset_name"], **options
    )
    records = list(dataset)
    assert [record["image_id"] for record in records] == expected["image_ids"]
    assert [len(record["annotations"]) for record in records] == expected["instances"]
    for field, total in expected["sums"].items():
        values = [np.sum(each[field]) for record in records for each in record["annotations"]]
        assert np.sum(values) == pytest.approx(total, rel=1e-12)
    by_id = {record["image_id"]: record for record in records}
    for record in expected["first_records"]:
        assert_matches(by_id[record["image_id"]], record)


def test_the_curves_of_a_straight_word(tmp_path):
    path = write(tmp_path / "a.json", document([image(1)], [word(1, 1)]))
    (instance,) = LightCocoDataset(path, format="deepsolo", voc_size=96, num_points=3)[0]["annotations"]
    assert instance["beziers"].tolist() == [[0, 1.5], [2, 1.5], [4, 1.5], [6, 1.5]]
    assert instance["boundary"].tolist() == [[0, 0], [0, 3], [3, 0], [3, 3], [6, 0], [6, 3]]
    assert instance["polyline"].tolist() == [[0, 1.5], [3, 1.5], [6, 1.5]]
    assert instance["boundary"].flags.writeable and instance["boundary"].dtype == np.float64


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({"format": "deepsolo", "voc_size": 96}, {1: 2, 3: 1}),
        ({"format": "deepsolo", "voc_size": 5462}, {1: 2, 2: 1, 3: 1}),
        ({"format": "deepsolo", "voc_size": 96, "dataset_name": "rects_val"}, {1: 2, 2: 0, 3: 1, 4: 0}),
        ({"format": "deepsolo", "voc_size": 96, "dataset_name": "rects_val", "filter_empty": True}, {1: 2}),
        ({"format": "deepsolo++"}, {1: 1, 2: 1, 3: 1}),
        ({"format": "adelaidet"}, {1: 2, 2: 1, 3: 1, 4: 0}),
    ],
)
def test_one_store_serves_every_config(tmp_path, options, counts):
    words = [
        word(1, 1, rec=[0, 0, 0]),
        word(2, 1, rec=[]),
        word(3, 2, rec=[96, 96.0, 96]),
        word(4, 3, iscrowd=1),
        word(5, 4, segmentation=[[1, 2]]),
    ]
    store = convert_in_pieces(write(tmp_path / "a.json", document(map(image, range(1, 5)), words)))
    assert {each["image_id"]: len(each["annotations"]) for each in LightCocoDataset(store, **options)} == counts


def test_languages_empty_boxes_and_rle(tmp_path):
    rle = {"size": [2, 2], "counts": [1, 3]}
    path = write(tmp_path / "a.json", document([image(1)], [word(1, 1, language="Korean", bbox=[], segmentation=rle)]))
    (instance,) = LightCocoDataset(path, format="deepsolo++")[0]["annotations"]
    assert (instance["language"], instance["segmentation"]) == (5, rle)
    assert not {"bbox", "bbox_mode", "rec"} & instance.keys()
    write(path, document([image(1)], [word(1, 1, language="Klingon")]))
    with pytest.raises(RecordError, match=r"annotations\[0\].language = 'Klingon'"):
        LightCocoDataset(path, format="deepsolo++")
    assert "language" not in LightCocoDataset(path, format="deepsolo")[0]["annotations"][0]


@pytest.mark.parametrize("format", FORMATS.values())
@pytest.mark.parametrize(
    "curve",
    [STRAIGHT[:14], [*STRAIGHT, 1, 2], ["1"] * 16, [None] * 16, [10**400] * 16, [np.nan] * 16, None, "", "absent"],
)
def test_a_bad_curve_is_reported_at_construction(tmp_path, format, curve):
    words = [word(1, 1), word(2, 1, bezier_pts=curve)]
    if curve == "absent":
        del words[1]["bezier_pts"]
    with pytest.raises(RecordError, match=r"annotations\[1\].bezier_pts .*\(id 2\) \(1 in all\).*16 numbers"):
        LightCocoDataset(write(tmp_path / "a.json", document([image(1)], words)), format=format)


@pytest.mark.parametrize("padding", [37, 96, 5462])
def test_without_voc_size_the_files_padding_is_blank(tmp_path, padding):
    recs = [[5, padding, padding], [padding] * 3, [30, 30, 30], [7, padding, padding]]
    path = write(tmp_path / "a.json", document(map(image, range(4)), [word(n, n, rec=recs[n]) for n in range(4)]))
    assert [each["image_id"] for each in LightCocoDataset(path, format="deepsolo")] == [0, 2, 3]
    assert [each["image_id"] for each in LightCocoDataset(path, format="deepsolo", voc_size=30)] == [0, 1, 3]


@pytest.mark.parametrize(
    ("recs", "is_asked"),
    [
        ([[1, 11, 11], [4, 2], [96]], True),  # no padding
        ([[1, 37, 37], [2, 37, 37], [96, 96, 96]], True),  # two paddings
        ([[1, 11, 11], [4, 2], [3, 96]], False),  # no word can be blank
    ],
)
def test_voc_size_is_asked_for_only_where_it_matters(tmp_path, recs, is_asked):
    path = write(tmp_path / "a.json", document(map(image, range(3)), [word(n, n, rec=recs[n]) for n in range(3)]))
    if is_asked:
        with pytest.raises(RecordError, match=r"only the code 96.*voc_size"):
            LightCocoDataset(path, format="deepsolo")
    else:
        assert len(LightCocoDataset(path, format="deepsolo")) == 3
