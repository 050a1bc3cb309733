"""A store, as a framework wants it.

records/       `LightCocoDataset`, and the formats of its records
coco/          pycocotools' object, and its kin's
detectron2/    the lists of its catalog
mmdet.py       the list of its CocoDataset
known.py       the versions of those projects' code that lightcoco may stand in for
refusals.py    the files that such code would fail on, or read otherwise than a store has them
"""
