"""The versions of other projects' functions that lightcoco has a counterpart of.

Add a version only after reading it, and comparing its results with the counterpart's. tools/fingerprint.py prints keys.
"""

from __future__ import annotations

from typing import Any

from lightcoco._base.fingerprint import fingerprint

LOADER_NAMES = ("load_coco_json", "load_lvis_json", "load_coco_panoptic_json", "load_text_json")

# Which counterpart each has.
VERSIONS = {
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

# The counterparts call these as the originals do, so any version will do.
_CALLED_ALIKE = ("check_metadata_consistency", "print_instances_class_histogram")


def fingerprint_of(function: Any) -> str | None:
    return fingerprint(function, _CALLED_ALIKE)


def counterpart_of(function: Any) -> str | None:
    return VERSIONS.get(fingerprint_of(function) or "")
