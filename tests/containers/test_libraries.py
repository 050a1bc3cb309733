"""Libraries that go by a container's exact type give the same for stand-ins as for the real thing."""

import copy
import dataclasses
import json
import re
from collections import defaultdict
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pytest
from helpers import ROOT, annotation, document, image, python

from lightcoco._containers import SharedDefaultDict, SharedDict, SharedList, SharedTuple

CONTENT = document([image(1), image(2)], [annotation(n, 1 + n % 2, bbox=[1, 1, 5, 5 + n]) for n in range(1, 5)])
RESULTS = [{**each, "bbox": [1, 1, 5, 7], "score": each["id"] / 9} for each in CONTENT["annotations"]]


@dataclasses.dataclass
class Box:
    value: Any


def data(is_lazy):
    kinds = (SharedList, SharedDict, SharedDefaultDict, SharedTuple) if is_lazy else (list, dict, defaultdict, tuple)
    listed, mapped, grouped, frozen = kinds
    content = copy.deepcopy(CONTENT)
    return {
        "dataset": {**content, "images": listed(content["images"]), "annotations": listed(content["annotations"])},
        "anns": mapped({str(each["id"]): each for each in content["annotations"]}),
        "results": listed(copy.deepcopy(RESULTS)),
        "others": [grouped(list, {"a": listed([1])}), frozen([1, 2])],
    }


def scores(library, truth, results):
    evaluation = library.COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert 0 < evaluation.stats[0] < 1 and isinstance(truth.loadRes(results), library.COCO)
    return list(evaluation.stats)


def assigned(library, dataset):
    truth = library.COCO()
    truth.dataset = dataset
    truth.createIndex()
    return truth


def model(pydantic, value):
    return pydantic.create_model("Model", value=(Any, ...))(value=value)


USES = {
    "hotcoco": lambda lib, value: scores(lib, lib.COCO(value["dataset"]), value["results"]),
    "hotcoco assigned": lambda lib, value: scores(lib, assigned(lib, value["dataset"]), value["results"]),
    "pycocotools.coco": lambda lib, value: assigned(lib, value["dataset"]).loadRes(value["results"]).anns,
    "faster_coco_eval": lambda lib, value: assigned(lib, value["dataset"]).loadRes(value["results"]).anns,
    "ultrafast_pycocotools": lambda lib, value: scores(lib, lib.COCO(value["dataset"]), value["results"]),
    "msgpack": lambda lib, value: [lib.packb(value), lib.Packer(default=str).pack([value, 1j])],
    "ujson": lambda lib, value: [lib.dumps(value), lib.dumps([value, 1j], default=str)],
    "simplejson": lambda lib, value: [lib.dumps([value, 1j], default=str, indent=n) for n in (None, 1)],
    "rapidjson": lambda lib, value: [lib.dumps(value), lib.dumps([value, 1j], default=str)],
    "msgspec": lambda lib, value: [lib.json.encode(Box(value)), lib.msgpack.encode([value, 1j], enc_hook=str)],
    "msgspec Encoder": lambda lib, value: lib.json.Encoder(enc_hook=str).encode([value, 1j]),
    "msgspec yaml": lambda lib, value: find_spec("yaml") and lib.yaml.encode([value, 1j], enc_hook=str),
    "msgspec builtins": lambda lib, value: [lib.to_builtins(value), lib.convert(value["results"], list)],
    "pydantic": lambda lib, value: [model(lib, value).model_dump_json(), model(lib, value).model_dump()],
    "pydantic_core": lambda lib, value: lib.to_json([value, range(2)], serialize_unknown=True),
    "pandas": lambda lib, value: [lib.Series(value).to_json(default_handler=hook) for hook in (None, str)],
    "pandas table": lambda lib, value: lib.DataFrame(value["anns"]).T.to_json(),
    "joblib": lambda lib, value: lib.hash([value, value["anns"]]),
}


def print_without_stand_ins():
    installed = {name: import_module(name.split()[0]) for name in USES if find_spec(re.split(r"\W", name)[0])}
    print(json.dumps({name: repr(USES[name](library, data(False))) for name, library in installed.items()}))


@pytest.fixture(scope="module")
def expected():
    """From a process that has made no stand-in, and so has adapted no library."""
    code = "import sys; sys.path += sys.argv[1:]; import test_libraries as t; t.print_without_stand_ins()"
    return json.loads(python("-c", code, ROOT / "tests", ROOT / "tests/containers").stdout.splitlines()[-1])


@pytest.mark.parametrize("name", USES)
def test_a_library_gives_what_it_gives_for_real_containers(name, expected):
    library = pytest.importorskip(name.split()[0])
    assert repr(USES[name](library, data(True))) == expected[name]


def test_asdict_gives_real_containers():
    assert type(dataclasses.asdict(Box(data(True)["results"]))["value"]) is list


def test_a_library_still_refuses_what_it_cannot_write():
    msgpack, msgspec = map(pytest.importorskip, ("msgpack", "msgspec"))
    lazy = data(True)
    with pytest.raises(OverflowError):
        msgpack.packb([lazy, 2**70])
    for write in (msgpack.packb, msgspec.json.encode):
        with pytest.raises(TypeError, match="complex"):
            write([lazy, 1j])


def test_an_adapted_class_is_still_a_class():
    msgpack, msgspec = map(pytest.importorskip, ("msgpack", "msgspec"))
    data(True)

    class Own(msgpack.Packer):
        def __init__(self):
            super().__init__(default=str)

    assert msgpack.unpackb(Own().pack(1j)) == "1j" and not isinstance(msgpack.Packer(), Own)
    assert isinstance(msgspec.json.Encoder(), msgspec.json.Encoder)
