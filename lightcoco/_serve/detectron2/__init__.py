"""detectron2's records, served from stores. `lightcoco.detectron2`, `lightcoco run` and LightCocoDataset all use this.

hooks.py                  what is replaced in detectron2; catalog.py, training.py and sampling.py have the replacements
lists.py                  the list that a catalog gives
metadata.py, files.py     what a dataset tells the catalog about itself, and how evaluators then read its file
loaders.py, known.py      lazy counterparts of detectron2's loaders, and the versions of those that they equal
takeover.py, trial.py     serving a dataset that a script has registered with one of those
"""
