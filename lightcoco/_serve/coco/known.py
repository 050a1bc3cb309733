"""The versions of the COCO classes that have been read, and so may be served."""

from __future__ import annotations

from types import ModuleType

from lightcoco._base.fingerprint import fingerprint
from lightcoco._serve.coco.classes import CLASSES, originals

# The methods that load and index a file. To add a version, read them, and print `fingerprint_of` its module. They must
# read the file by one `json.load`, and index it as pycocotools does, apart from what serving.py allows for.
_METHODS = ("__init__", "createIndex", "_create_index", "load_json", "_load_json")
_KNOWN = {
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


def is_known(library: ModuleType) -> bool:
    """Whether its class loads and indexes a file with code that has been read, and not patched since."""
    return fingerprint_of(library) in _KNOWN


def fingerprint_of(library: ModuleType) -> str:
    kind = getattr(library, CLASSES[library.__name__])
    methods = [originals.get(library, kind.__init__)]  # what wraps our hook still runs, so it needs no check
    methods += [getattr(kind, name) for name in _METHODS[1:] if hasattr(kind, name)]
    return " ".join(str(fingerprint(method, ["json"]))[:10] for method in methods)
