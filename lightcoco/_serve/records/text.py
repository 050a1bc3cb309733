"""Scene text: the records of `load_text_json` in DeepSolo, DeepSolo++ and AdelaiDet, their curves and their padding."""

from __future__ import annotations

from collections import Counter
from itertools import islice
from typing import Any, Sequence

import numpy as np

from lightcoco import _kernel
from lightcoco._base.errors import RecordError
from lightcoco._serve.records.detection import (
    COMMON_REFUSALS,
    FLAT_POLYGONS,
    FrameworkFormat,
    usable_polygons,
    xywh_mode,
)
from lightcoco._serve.records.formats import Builder, Refusal
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.reader import Store

TEXT_FORMATS = ("deepsolo", "deepsolo++", "adelaidet")

_WORDS_READ = 2000  # to find the padding
_REFUSALS = (
    *COMMON_REFUSALS,
    FLAT_POLYGONS._replace(trait=traits.BAD_POLYGON_LIST),  # RLE is passed on as it is
    Refusal(traits.BAD_CURVE, "A curve is 16 numbers. Correct or remove the annotation"),
)
_LANGUAGE = Refusal(traits.BAD_LANGUAGE, f"Use one of {', '.join(traits.LANGUAGES)}")


class TextFormat(FrameworkFormat):
    evaluator_type = "text"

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
        self.is_named = dataset_name is not None  # if not, the catalog names it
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
        classes, mode, frame = self.numbers(store), xywh_mode(), self.frame()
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


class CurveSampler:
    """Points on the two cubic Bézier curves that outline a word.

    Each weight, product and sum is formed in DeepSolo's order, so the points agree with its own to the last bit.
    """

    def __init__(self, points: int) -> None:
        u = np.linspace(0, 1, points)
        self._weights = np.stack([(1 - u) ** 3, 3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3], axis=1)
        self._midline = 4 + 2 * points

    def sample(self, curves: list[list[Any]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From 16 numbers a word: centre controls (words, 4, 2), boundary (words, 2N, 2), midline (words, N, 2)."""
        points = np.empty((len(curves), self._midline + len(self._weights), 2))
        _kernel.backend.sample_curves(curves, self._weights, points)
        return points[:, :4], points[:, 4 : self._midline], points[:, self._midline :]


def padding_of(store: Store) -> int | None:
    """The code that most of the first words end in twice, if there is one. DeepSolo++ pads with 0."""
    if "rec" not in store.annotations.fields:
        return None
    annotations = (block.annotation(row) for block in store.scan() for row in range(block.annotations.count))
    recs = (each.get("rec") for each in annotations)
    words = list(islice((rec for rec in recs if type(rec) is list and rec), _WORDS_READ))
    endings = Counter(word[-1] for word in words if type(word[-1]) is int and word[-2:] == [word[-1]] * 2)
    return next((code for code, count in endings.items() if 2 * count > len(words)), None)


def voc_size_of(store: Store) -> int:
    """For DeepSolo, which drops the words that are all padding."""
    # Only a word of one repeated code can be blank. Any other has -1 here.
    fills = store.cache.array("rec-fills", lambda: (np.unique(block.annotations["rec_fill"]) for block in store.scan()))
    greatest = int(fills.max(initial=-1))
    if greatest < 0:
        return 0  # every size gives the same records
    padding = padding_of(store)
    if padding is None or 0 < padding < greatest:
        raise RecordError(
            f"{store.path}: a word is only the code {greatest}, and the file's padding does not say whether that is "
            "blank. Pass the config's VOC_SIZE as voc_size."
        )
    return padding
