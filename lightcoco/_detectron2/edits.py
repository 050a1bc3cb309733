"""A name in pickles from lightcoco 0.1."""

from lightcoco._records.dataset import LightCocoDataset

InPlaceOfList = LightCocoDataset
