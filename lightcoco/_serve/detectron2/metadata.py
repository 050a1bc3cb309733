"""What a registered LightCocoDataset takes from its name and its metadata, and what it adds to that metadata."""

from __future__ import annotations

from contextlib import suppress
from copy import copy
from typing import Any, Mapping

from detectron2.data.datasets.lvis import get_lvis_instances_meta

from lightcoco._base.errors import shown
from lightcoco._serve.detectron2.loaders import repeats_ids
from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.records.detection import THING_IDS, FrameworkFormat, OneClassFormat, contiguous_ids
from lightcoco._serve.records.lvis import LvisFormat
from lightcoco._serve.records.panoptic import STUFF_IDS, PanopticFormat
from lightcoco._serve.records.selection import Filter
from lightcoco._serve.records.text import TextFormat

PANOPTIC = {"evaluator_type": "coco_panoptic_seg", "ignore_label": 255, "label_divisor": 1000}
FILES = ("json_file", "panoptic_json")
KEYS = (*FILES, *PANOPTIC, "image_root", "panoptic_root", "thing_classes", "stuff_classes", THING_IDS, STUFF_IDS)


def registered_as(
    name: str, dataset: LightCocoDataset, metadata: Mapping[str, Any], is_alone: bool
) -> tuple[LightCocoDataset, dict[str, Any]]:
    """The dataset as it is under this name, and what it says of itself. `metadata` is what the user has set.

    It is not alone if it is part of a sum or a Subset, which may have picked its images by their places.
    """
    format, store = copy(dataset._format), dataset._store
    if not isinstance(format, (FrameworkFormat, PanopticFormat)):
        return dataset, {}
    wanted = metadata if dataset._is_as_stored else {}  # a transform might apply the mapping a second time
    found = {"image_root": format.image_root, **format.class_metadata(store)}
    if isinstance(format, PanopticFormat):
        format.things = dict(wanted.get(THING_IDS, format.things))
        format.stuff = dict(wanted.get(STUFF_IDS, format.stuff))
        found.update(PANOPTIC, panoptic_root=format.panoptic_root, json_file=None)
    else:
        if isinstance(format, LvisFormat):
            with suppress(ValueError):  # unless the name is of a version of LVIS, the file names the classes
                found = {"image_root": format.image_root, **get_lvis_instances_meta(name)}
                format.class_ids = found.get(THING_IDS)
        if isinstance(format, TextFormat) and not format.is_named and is_alone and not _is_sliced(dataset):
            format.use_name(name)
        if THING_IDS in wanted:
            if missing := [each for each in contiguous_ids(store) if each not in wanted[THING_IDS]]:
                raise ValueError(
                    f"the {THING_IDS} of dataset {name!r} lacks the categories {shown(missing)} of {store.path}. Add "
                    "them, or leave them out of the file with `lightcoco subset`."
                )
            format.class_ids = dict(wanted[THING_IDS])
        found["evaluator_type"] = format.evaluator_type
    if any(wanted.get(key, found.get(key)) != found.get(key) for key in (THING_IDS, STUFF_IDS)):
        # The file's names are not in the order of the user's numbers.
        found = {key: value for key, value in found.items() if not key.endswith("_classes")}
    if is_alone and _is_ground_truth(dataset):
        key = "panoptic_json" if isinstance(format, PanopticFormat) else "json_file"
        found[key] = dataset._source or str(store.path)
    return dataset._with_format(format), found


def _is_sliced(dataset: LightCocoDataset) -> bool:
    return not all(isinstance(step, Filter) for step in dataset._steps)


def _is_ground_truth(dataset: LightCocoDataset) -> bool:
    """Whether its file has just the objects of its records. If not, COCOEvaluator writes one from the records."""
    is_whole = all(isinstance(step, Filter) and not step.min_keypoints for step in dataset._steps)
    has_classes = not isinstance(dataset._format, OneClassFormat)
    return is_whole and has_classes and dataset._is_as_stored and not repeats_ids(dataset._store)
