"""The edit that puts a LightCocoDataset in DeepSolo's registry, made from outside the checkout."""

from __future__ import annotations

from types import ModuleType
from typing import Any


def register_by_the_line(text: ModuleType) -> None:
    from lightcoco import LightCocoDataset

    def register(name: str, metadata: Any, file: str, images: str, voc_size: int, points: int) -> None:
        text.DatasetCatalog.register(name, lambda: LightCocoDataset(file, images, format="deepsolo", num_points=points))

    text.register_text_instances = register


HOOKS = {"adet.data.datasets.text": register_by_the_line}
