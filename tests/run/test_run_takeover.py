"""Recognising a loader, and serving its records from a store. None of this needs detectron2."""

import functools
import gzip
import importlib.util
import json
import os
import random

import pytest
import text_project
from helpers import annotation, assert_same, document, image, write

from lightcoco import LightCocoDataset, convert
from lightcoco._base.fingerprint import fingerprint
from lightcoco._serve import known
from lightcoco._serve.detectron2.takeover import NoCounterpart, from_store

METADATA = text_project.MetadataCatalog.get
SOURCE = '''
import os
TABLE = {"a": [1, 2.5]}
def helper(x):
    return x[1:, ::2], x[0], TABLE
def load(path, *rest, flag=None):
    """Documentation."""
    with open(path) as file:
        found = [helper(line) for line in file if not line.startswith(b"#")]
    return sorted(found), f"{path!r:>{len(rest)}} and " f"{os.sep}", lambda: -1
'''


def loaded(tmp_path, source):
    path = tmp_path / f"module{len(os.listdir(tmp_path))}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location("project", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("", "", True),
        ("Documentation.", "Other\n    words.", True),
        ("sorted(found),", "sorted(  # a remark\n(found),\n),", True),
        ('"a"', "'a'", True),
        ("import os", "import os\n\nUNUSED = 1", True),
        ("sorted(found)", "sorted(found)[:9]", False),
        ("flag=None", "flag=0", False),
        ("x[0]", "x[0.0]", False),
        ("2.5", "2.6", False),
        ("import os", "import sys as os", False),
        ("import os", "import os\nsorted = list", False),
    ],
)
def test_a_fingerprint_follows_the_meaning_alone_on_every_python(tmp_path, old, new, is_same):
    assert old in SOURCE
    assert (fingerprint(loaded(tmp_path, SOURCE.replace(old, new)).load) == "5fa160fd5902389c") is is_same


def test_a_fingerprint_is_of_what_runs(tmp_path):
    module = loaded(tmp_path, SOURCE.replace("sorted(found)", "sorted(found)[:9]"))
    with open(module.__file__, "w") as file:
        file.write(SOURCE)
    assert fingerprint(module.load) is None
    module = loaded(tmp_path, SOURCE)
    before = fingerprint(module.load)
    module.TABLE["a"].append(3)
    assert fingerprint(module.load) not in (None, before)


@pytest.fixture
def loader(tmp_path, monkeypatch):
    rng = random.Random(0)
    numbers = [lambda: rng.randrange(-9, 900), lambda: round(rng.uniform(-9, 900), 2), lambda: rng.choice([0.0, -0.0])]
    words = [
        annotation(n, n % 50, bezier_pts=[numbers[n % 3]() for _ in range(16)], rec=[96 if n % 5 == 0 else n, 96])
        for n in range(200)
    ]
    path = str(write(tmp_path / "text.json", document(map(image, range(60)), words)))
    monkeypatch.setitem(known.COUNTERPARTS, known.detectron2_fingerprint(text_project.load_text_json), "deepsolo")
    return functools.partial(text_project.load_text_json, path, "root", voc_size_cfg=96)


@pytest.mark.parametrize("points", [1, 2, 25, 50])
def test_text_records_are_the_loaders_to_the_last_bit(loader, points):
    expected = loader("theirs", num_pts_cfg=points)
    actual = from_store(lambda: loader("ours", num_pts_cfg=points), lambda dataset: dataset)
    assert isinstance(actual, LightCocoDataset) and len(expected) == 40
    assert_same(list(actual), expected, key_order=True)
    bits = [
        [word["boundary"].tobytes() for each in side for word in each["annotations"]] for side in (actual, expected)
    ]
    assert bits[0] == bits[1] and METADATA("ours") == METADATA("theirs")


@pytest.mark.parametrize("change", ["deleted", "store", "gzip", "mark"])
def test_a_file_that_the_loader_fails_on_is_left_to_it(loader, tmp_path, change):
    path = tmp_path / "text.json"
    store, content = convert(path), path.read_bytes()
    path.unlink()
    if change in ("gzip", "mark"):
        path.write_bytes(gzip.compress(content) if change == "gzip" else b"\xef\xbb\xbf" + content)
        convert(path)
    registered = functools.partial(text_project.load_text_json, str(store if change == "store" else path), "", "name")
    with pytest.raises((OSError, ValueError)):
        registered()
    with pytest.raises(NoCounterpart):
        from_store(registered, list)


USES = [len, list, bool, repr, lambda d: d[0], lambda d: d.sort, lambda d: [] + d, lambda d: isinstance(d, list)]  # noqa: RUF005
USES += [[].append, lambda d: d == 1, lambda d: open(os.devnull).close(), lambda d: [abs(n) for n in range(10**5)]]


@pytest.mark.parametrize("use", USES)
def test_a_function_that_uses_or_keeps_the_result_or_does_more_has_to_run(loader, use):
    def registered():
        records = loader("name")
        try:
            use(records)
        finally:
            return records  # noqa: B012

    with pytest.raises(NoCounterpart, match="does not just return"):
        from_store(registered, list)


def test_a_functions_other_effects_happen_once_and_see_the_metadata(loader):
    seen = []

    def registered():
        records = loader("once")
        seen.append(dict(METADATA("once")))
        return records

    assert len(from_store(registered, list)) == 40 and seen == [METADATA("once")] != [{}]


def test_an_unknown_loader_or_a_patched_library_has_to_run(loader, monkeypatch):
    from pycocotools.coco import COCO

    with monkeypatch.context() as patches:
        patches.setattr(json, "load", functools.partial(json.load, parse_int=float))
        with pytest.raises(NoCounterpart, match=r"json\.load has been"):
            from_store(lambda: loader("name"), list)
    monkeypatch.setattr(COCO, "loadImgs", lambda self, ids: [])
    with pytest.raises(NoCounterpart, match="COCO has been replaced or patched"):
        from_store(lambda: loader("name"), list)
    monkeypatch.setattr(text_project, "curve", lambda controls, u: u)
    with pytest.raises(NoCounterpart, match="not a version that lightcoco knows"):
        from_store(lambda: loader("name"), list)
