"""From a store to records: which images a dataset has, and what each looks like to a framework.

dataset.py, base.py     `LightCocoDataset`, and its base class
formats.py              what a record format is, and the plain COCO one
detection.py, lvis.py, panoptic.py, text.py, curves.py    the formats of detectron2's and DeepSolo's loaders
padding.py              the code that pads the words of a scene-text file
selection.py            which rows a dataset serves
statistics.py           class counts for samplers and logs
batching.py             `collate`
"""
