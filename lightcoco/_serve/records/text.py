"""The records of `load_text_json` in DeepSolo, DeepSolo++ and AdelaiDet."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from lightcoco._serve.records.curves import CurveSampler
from lightcoco._serve.records.detection import (
    COMMON_REFUSALS,
    FLAT_POLYGONS,
    FrameworkFormat,
    contiguous_ids,
    usable_polygons,
    xywh_mode,
)
from lightcoco._serve.records.formats import Builder, Refusal
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.reader import Store

TEXT_FORMATS = ("deepsolo", "deepsolo++", "adelaidet")

_REFUSALS = (
    *COMMON_REFUSALS,
    FLAT_POLYGONS._replace(trait=traits.BAD_POLYGON_LIST),  # RLE is passed on as it is
    Refusal(traits.BAD_CURVE, "A curve is 16 numbers. Correct or remove the annotation"),
)
_LANGUAGE = Refusal(traits.BAD_LANGUAGE, f"Use one of {', '.join(traits.LANGUAGES)}")


class TextFormat(FrameworkFormat):
    evaluator_type = "text"
    is_named = True  # if not, the catalog names it

    def __init__(
        self,
        name: str,
        image_root: str,
        extra_keys: Sequence[str] | None,
        voc_size: int,
        num_points: int,
        dataset_name: str | None,
    ) -> None:
        super().__init__(image_root, extra_keys)
        self.name, self.num_points = name, num_points
        self.blank = {"deepsolo": voc_size, "deepsolo++": 0}.get(name)  # a `rec` of only this has no text
        self.is_named = dataset_name is not None
        self.use_name(dataset_name or "")

    def use_name(self, name: str) -> None:
        self.drops_empty_images = self.name != "adelaidet" and "test" not in name and "val" not in name

    @property
    def refusals(self) -> tuple[Refusal, ...]:  # type: ignore[override]
        return (*_REFUSALS, _LANGUAGE) if self.name == "deepsolo++" else _REFUSALS

    def selection_key(self) -> Any:
        return "text", self.blank, "keypoints" in (self.extra_keys or ())

    def served(self, block: Block) -> np.ndarray:
        served = super().served(block)
        return served if self.blank is None else served & (block.annotations["rec_fill"] != np.int64(self.blank))

    def keypoints(self, block: Block) -> np.ndarray:
        return super().keypoints(block) * ("keypoints" in (self.extra_keys or ()))

    def builder(self, store: Store) -> Builder:
        classes, mode, frame = self.class_ids or contiguous_ids(store), xywh_mode(), self.frame()
        is_adelaidet, has_language, blank = self.name == "adelaidet", self.name == "deepsolo++", self.blank
        keys = ("iscrowd", *(("bbox", "rec") if is_adelaidet else ()), "category_id", *(self.extra_keys or ()))
        sampler = CurveSampler(self.num_points)
        choice = store.choice(without=tuple(key for key in ("id", "image_id", "area") if key not in keys))

        def build(block: Block, row: int) -> Record:
            image, annotations, _ = block.read(row, choice)
            instances, curves = [], []
            for annotation, fill in zip(annotations, block.annotations["rec_fill"][block.span(row)].tolist()):
                if fill == blank:
                    continue
                # The keys come in their loader's order, which shows when a record is printed or saved.
                instance = {key: annotation[key] for key in keys if key in annotation}
                if segmentation := annotation.get("segmentation"):
                    if not isinstance(segmentation, dict) and not (segmentation := usable_polygons(segmentation)):
                        continue
                    instance["segmentation"] = segmentation
                instance["category_id"] = classes[annotation["category_id"]]
                if is_adelaidet:
                    instance["beziers"] = annotation["bezier_pts"]
                else:
                    curves.append(annotation["bezier_pts"])
                    if box := annotation.get("bbox"):
                        instance["bbox"], instance["bbox_mode"] = box, mode
                    instance["beziers"] = instance["boundary"] = instance["polyline"] = None
                if text := annotation.get("rec"):
                    instance["text"] = text
                if is_adelaidet:
                    instance["bbox_mode"] = mode
                if has_language and (language := annotation.get("language")):
                    instance["language"] = traits.LANGUAGES.index(language)
                instances.append(instance)
            if curves:
                for instance, beziers, boundary, polyline in zip(instances, *sampler.sample(curves)):
                    instance["beziers"], instance["boundary"], instance["polyline"] = beziers, boundary, polyline
            return frame(image, instances)

        return build
