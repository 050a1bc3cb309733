"""The name by which pickles from lightcoco 0.2 find this class."""

from lightcoco._detectron2.lists import StoreList

__all__ = ["StoreList"]
