"""The records of detectron2's `load_coco_json`, and what its descendants share with it."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any, Callable, Mapping, Sequence

import numpy as np
from pycocotools import mask

from lightcoco._base.errors import RecordError, shown
from lightcoco._serve.records.formats import Builder, Format, Refusal
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.orders import images_by_id
from lightcoco._store.reader import Store, usable_categories

THING_IDS = "thing_dataset_id_to_contiguous_id"

_ELSE = ', or use format="coco"'
_FIX_POLYGONS = (
    "A segmentation is a list of polygons, [[x, y, ...]], or RLE with counts and size: wrap a flat one in a list"
)
_FIX_CATEGORY = (
    f'Add the category to the "categories" list, run `lightcoco subset --repair` if ids differ only by quotes{_ELSE}'
)
_STANDARD_KEYS = ("iscrowd", "bbox", "keypoints", "category_id")

IMAGE_REFUSALS = (
    Refusal(traits.IMAGE_WITHOUT_ID, f"Give each image an id{_ELSE}"),
    Refusal(traits.IMAGE_WITHOUT_SIZE, f"Give each image a width and a height{_ELSE}"),
)
COMMON_REFUSALS = (
    *IMAGE_REFUSALS,
    Refusal(traits.IMAGE_WITHOUT_FILE_NAME, f"Give each image a file_name{_ELSE}"),
    Refusal(traits.IGNORED, f"Remove them, or set iscrowd instead{_ELSE}", even_if_dropped=True),
    Refusal(traits.WITHOUT_LISTED_CATEGORY, _FIX_CATEGORY),
)
FLAT_POLYGONS = Refusal(traits.BAD_SEGMENTATION, _FIX_POLYGONS, even_if_dropped=True)


def xywh_mode() -> Any:
    """`BoxMode.XYWH_ABS`, or without detectron2 the integer that it equals."""
    if find_spec("detectron2") is None:
        return 1
    from detectron2.structures import BoxMode

    return BoxMode.XYWH_ABS


def sorted_categories(store: Store) -> list[Record]:
    """The category of each contiguous class. As in detectron2, a repeated id counts each time, with its last name."""
    ids = [category["id"] for category in usable_categories(store.categories).values()]
    try:
        return [store.categories_by_id[value] for value in sorted(ids)]
    except TypeError:
        raise RecordError(
            f"{store.path}: the category ids {shown(ids)} cannot be sorted. Use one type{_ELSE}."
        ) from None


def contiguous_ids(store: Store) -> dict[Any, int]:
    return {category["id"]: index for index, category in enumerate(sorted_categories(store))}


def class_names(store: Store) -> list[str]:
    return [category.get("name", str(category["id"])) for category in sorted_categories(store)]


def usable_polygons(polygons: list[Any]) -> list[Any]:
    return [polygon for polygon in polygons if len(polygon) % 2 == 0 and len(polygon) >= 6]


class FrameworkFormat(Format):
    """What detectron2 and its descendants share: images sorted by id, the last of each, and contiguous classes."""

    image_keys: tuple[str, ...] = ()  # custom ones to keep
    class_ids: Mapping[Any, int] | None = None  # in place of the contiguous ones
    evaluator_type = "coco"

    def __init__(self, image_root: str, extra_keys: Sequence[str] | None) -> None:
        self.image_root, self.extra_keys = image_root, extra_keys

    def images(self, store: Store) -> Sequence[int]:
        return images_by_id(store)

    def class_metadata(self, store: Store) -> dict[str, Any]:
        return {"thing_classes": class_names(store), THING_IDS: contiguous_ids(store)}

    def served(self, block: Block) -> np.ndarray:
        return ~traits.NO_USABLE_POLYGON(block)

    def numbers(self, store: Store) -> Mapping[Any, int]:
        """The class of each category id."""
        return self.class_ids or contiguous_ids(store)

    def classes(self, store: Store) -> Callable[[Block], np.ndarray]:
        """A function from a block to the `category_id` that each of its annotations has in a record."""
        contiguous = self.numbers(store)
        table = np.full(len(store.categories) + 1, -1)
        for index, category in usable_categories(store.categories).items():
            table[index] = contiguous[category["id"]]
        return lambda block: table[block.annotations["category_index"]]

    def frame(self) -> Callable[[Record, list[Record]], Record]:
        """A function from an image and its finished annotations to the record."""
        prefix = os.path.join(self.image_root, "")  # os.path.join itself takes a microsecond a call

        def frame(image: Record, annotations: list[Record]) -> Record:
            name = image["file_name"]
            return {
                "file_name": name if name.startswith("/") else prefix + name,
                "height": image["height"],
                "width": image["width"],
                "image_id": image["id"],
                "annotations": annotations,
            }

        def frame_with_keys(image: Record, annotations: list[Record]) -> Record:
            record = frame(image, annotations)
            record.update((key, image[key]) for key in self.image_keys if key in image and key not in record)
            return record

        return frame_with_keys if self.image_keys else frame


class Detectron2Format(FrameworkFormat):
    """`extra_keys=None` passes every custom key through."""

    name = "detectron2"
    refusals: tuple[Refusal, ...] = (
        *COMMON_REFUSALS,
        FLAT_POLYGONS,
        Refusal(traits.EMPTY_BOX, "A box is [x, y, width, height]", even_if_dropped=True),
        Refusal(traits.BAD_KEYPOINTS, "Keypoints are a flat list of numbers, [x, y, v, ...]"),
    )

    def builder(self, store: Store) -> Builder:
        classes, mode, frame = self.numbers(store), xywh_mode(), self.frame()
        keys = None if self.extra_keys is None else (*_STANDARD_KEYS, *self.extra_keys)
        keeps_blank_segmentation = keys is not None and "segmentation" in keys

        has_keypoints = store.may_have_field("annotations", "keypoints")
        choice = store.choice(keys and (*keys, "segmentation"), without=("id", "image_id", "area"))
        choice = choice._replace(compresses_rle=True)

        def build(block: Block, row: int) -> Record:
            image, annotations, has_odd_shapes = block.read(row, choice)
            if has_odd_shapes:
                annotations = _with_usable_segmentations(annotations, keeps_blank_segmentation)
            for annotation in annotations if has_keypoints else ():
                if points := annotation.get("keypoints"):
                    # detectron2 moves pixel indices to pixel centres.
                    points[0::3] = [x + 0.5 for x in points[0::3]]
                    points[1::3] = [y + 0.5 for y in points[1::3]]
            for annotation in annotations:
                annotation["bbox_mode"] = mode
                annotation["category_id"] = classes[annotation["category_id"]] if classes else 0  # OneClassFormat
            return frame(image, annotations)

        return build


class OneClassFormat(Detectron2Format):
    """For objects that have no categories, as in SA-1B. Each gets class 0."""

    refusals = tuple(each for each in Detectron2Format.refusals if each.trait != traits.WITHOUT_LISTED_CATEGORY)

    @staticmethod
    def suits(store: Store) -> bool:
        fields = store.annotations.fields
        return not store.categories and "category_id" not in fields and ("bbox" in fields or "segmentation" in fields)

    def class_metadata(self, store: Store) -> dict[str, Any]:
        return {"thing_classes": ["object"]}

    def classes(self, store: Store) -> Callable[[Block], np.ndarray]:
        return lambda block: np.zeros(block.annotations.count, np.int64)


def _with_usable_segmentations(annotations: list[Record], keep_blank: bool) -> list[Record]:
    kept = []
    for annotation in annotations:
        if "segmentation" in annotation:
            segmentation = annotation["segmentation"]
            if not segmentation:
                if not keep_blank:
                    del annotation["segmentation"]
            elif isinstance(segmentation, dict):
                if isinstance(segmentation["counts"], list):
                    annotation["segmentation"] = mask.frPyObjects(segmentation, *segmentation["size"])
            elif polygons := usable_polygons(segmentation):
                annotation["segmentation"] = polygons
            else:
                continue
        kept.append(annotation)
    return kept
