"""From a store to records: which images a dataset has, and what each looks like to a framework.

dataset.py      `LightCocoDataset`
selection.py    which rows it serves
formats.py      what a record format is, and the plain COCO one
detection.py, lvis.py, panoptic.py, text.py    the formats of detectron2's and DeepSolo's loaders
batching.py     `collate`
"""
