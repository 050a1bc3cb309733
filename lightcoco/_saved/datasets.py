"""The torch datasets that earlier releases gave to detectron2."""

from __future__ import annotations

from collections import abc
from typing import Any

from torch.utils.data import ConcatDataset

from lightcoco._serve.records.dataset import LightCocoDataset

InPlaceOfList = LightCocoDataset


@abc.Sequence.register
class Joined(ConcatDataset):
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(super().__getitem__, range(len(self))[index]))
        return super().__getitem__(index)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))
