"""torchvision's CocoDetection on a store."""

from __future__ import annotations

from typing import Any, Callable

from torchvision import datasets

from lightcoco._base.paths import PathLike
from lightcoco._containers import SharedDict
from lightcoco._serve.coco.api import COCO
from lightcoco._store.ids import unsortable_image_ids

__all__ = ["CocoDetection"]


class CocoDetection(datasets.CocoDetection):
    """torchvision's CocoDetection, whose `coco` and `ids` read from pages that all processes share.

    `annFile` is a store, or an annotation file, which is converted on first use and again when it has changed.
    """

    def __init__(
        self,
        root: PathLike,
        annFile: PathLike,
        transform: Callable[..., Any] | None = None,
        target_transform: Callable[..., Any] | None = None,
        transforms: Callable[..., Any] | None = None,
    ) -> None:
        # The parent's constructor would load the file.
        super(datasets.CocoDetection, self).__init__(root, transforms, transform, target_transform)
        self.coco = COCO(annFile)
        images = self.coco.imgs
        try:
            self.ids = images.sorted_keys() if type(images) is SharedDict else sorted(images)
        except TypeError:
            raise unsortable_image_ids(annFile, images) from None
