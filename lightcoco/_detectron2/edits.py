from lightcoco._records.dataset import LightCocoDataset as InPlaceOfList

__all__ = ["InPlaceOfList"]
