"""The versions of other projects' code that have been read, and so may be served.

To add one, read the code that its table names, compare its results with lightcoco's, and print its fingerprint.
"""

from __future__ import annotations

import sys
from itertools import chain
from types import FunctionType, ModuleType
from typing import Any

from lightcoco._base.fingerprint import fingerprint, is_unpatched
from lightcoco._serve.coco.classes import CLASSES, originals

# The methods with which a COCO class loads and indexes a file. They must read it by one `json.load`, and index it as
# pycocotools does, apart from what coco/serving.py allows for.
_COCO_METHODS = ("createIndex", "_create_index", "load_json", "_load_json")  # and `__init__`
COCO_CLASSES = {
    "1bdcdf749a 718256df7e",  # pycocotools 2.0.1, and cocodataset/cocoapi
    "0dc5fc0d7d 718256df7e",  # pycocotools 2.0.2 to 2.0.11
    "6ac15391fb 051b59a3ab",  # NVIDIA/cocoapi at c2f4010, after its 0.4.0
    "be87651b0c 51935e6f19 28e57ac778",  # faster-coco-eval 1.6.5
    "5c9372c41d 51935e6f19 28e57ac778",  # 1.6.6
    "eeb927c37c 51935e6f19 1213411068",  # 1.6.7 to 1.7.2
    "9b00b9195a cc15400c3e 6a5196e626",  # 1.8.0 and 1.8.1
    "5506ab5dc2 718256df7e",  # xtcocotools 1.13 and 1.14.3
    "d0d7fa1173 5d3841b4d5 df45b03686",  # lvis 0.5.3
}
GET_ANN_IDS = "a21136ba6d98fd33"  # of pycocotools 2.0.1 to 2.0.11

# detectron2's and DeepSolo's functions, and which counterpart each has.
LOADER_NAMES = ("load_coco_json", "load_lvis_json", "load_coco_panoptic_json", "load_text_json")
COUNTERPARTS = {
    "efe36412cb6836f7": "coco",  # load_coco_json, detectron2 0.6 to main
    "1ad620c0c17d5b45": "lvis",  # load_lvis_json, 0.6
    "8961417fe5172ed0": "lvis",  # main, whose metadata has class_image_count
    "1e7c457a73897638": "panoptic",  # load_coco_panoptic_json, 0.6 to main
    "3c9a5872ee85adf8": "deepsolo",  # load_text_json
    "12363d08dabe4524": "deepsolo++",
    "57da4d0f4032d53d": "adelaidet",
    "97f6334b4d1845fe": "join",  # get_detection_dataset_dicts, 0.6
    "5a770065189f26d4": "join",  # returns a single torch Dataset as it is
    "83fb135f58e9e047": "join",  # main, which warns of names that are not registered
    "2bba7fbd5d156a58": "repeat factors",  # repeat_factors_from_category_frequency, 0.6
    "9559ea4f5efc72cb": "repeat factors",  # logs each class
    "a6df09a5df3e2244": "repeat factors",  # main, which has `sqrt`
}

# The methods that mmdet's `full_init` reaches. Their result must follow from their arguments and files alone.
_MMDET_METHODS = (
    *("full_init", "load_data_list", "parse_data_info", "load_proposals", "filter_data"),
    *("_get_unserialized_subset", "_serialize_data"),
)
COCO_DATASET = "bdfe7fae6442855972bbff9259d0a32fca6a1a7a3c162db168f96f9f"  # of mmdet 3.3 on mmengine 0.10.7
_MMDET_DATASETS = {
    COCO_DATASET,
    "bdfe7fae560856cd72bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # LVISV05Dataset
    "bdfe7faea90353da72bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # LVISV1Dataset
    "bdfe7fae45af5c6372bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # Objects365V1Dataset
    "bdfe7fae4457e00472bbff9259d0a32fca6a1a7a3c162db168f96f9f",  # Objects365V2Dataset
    "bdfe7faef0772c7c62e901fd59d0a32f4fd70c773c162db168f96f9f",  # ODVGDataset
}
_MMDET_BASES = ("mmdet.datasets.", "mmengine.dataset.", "torch.", "typing", "builtins")  # their modules
_MMDET_READERS = {"mmdet.datasets.api_wrappers.coco_api": "COCO", "pycocotools.coco": "COCO", "lvis.lvis": "LVIS"}


def coco_fingerprint(library: ModuleType) -> str:
    kind = getattr(library, CLASSES[library.__name__])
    methods = [originals.get(library, kind.__init__)]  # what wraps our hook still runs, so it needs no check
    methods += [getattr(kind, name) for name in _COCO_METHODS if hasattr(kind, name)]
    return " ".join(str(fingerprint(method, ["json"]))[:10] for method in methods)


def detectron2_fingerprint(function: Any) -> str | None:
    # The counterparts call these two as the originals do, so any version will do.
    return fingerprint(function, ["check_metadata_consistency", "print_instances_class_histogram"])


def counterpart_of(function: Any) -> str | None:
    return COUNTERPARTS.get(detectron2_fingerprint(function) or "")


def mmdet_fingerprint(kind: type) -> str | None:
    """A subclass counts as its base if it adds only data, such as other classes."""
    own = [vars(base).values() for base in kind.__mro__ if not base.__module__.startswith(_MMDET_BASES)]
    if any(isinstance(each, (FunctionType, property, staticmethod, classmethod)) for each in chain(*own)):
        return None
    # `join_path` names a table of file systems, which fills as they are used.
    parts = [fingerprint(getattr(kind, name, None), ["join_path"]) for name in _MMDET_METHODS]
    return None if None in parts else "".join(str(part)[:8] for part in parts)


def mmdet_version(dataset: Any) -> str | None:
    """Its fingerprint, if that is known, and neither the dataset nor what reads its file has been patched."""
    version = mmdet_fingerprint(type(dataset))
    modules = {sys.modules[module]: name for module, name in _MMDET_READERS.items() if module in sys.modules}
    is_known = (
        version in _MMDET_DATASETS
        and vars(dataset).keys().isdisjoint(_MMDET_METHODS)
        and all(is_unpatched(getattr(module, name), module) for module, name in modules.items())
        and getattr(dataset, "COCOAPI", None) in (None, *(getattr(module, name) for module, name in modules.items()))
    )
    return version if is_known else None
