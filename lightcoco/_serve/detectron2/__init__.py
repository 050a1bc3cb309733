"""detectron2's records, served from stores. `lightcoco.detectron2`, `lightcoco run` and LightCocoDataset all use this.

A LightCocoDataset becomes a list as it leaves the catalog, and stays one. Later steps ask that list where it came from.

    loaders.py               from the arguments of one of detectron2's loaders to a LightCocoDataset
    takeover.py, trial.py    doing that for a function that a script has registered with such a loader
    catalog.py, lists.py     from a LightCocoDataset to the list that the catalog gives
    metadata.py, evaluators.py    what it tells the catalog about itself, and how evaluators then read its file
    training.py              filtering, joining and sampling such lists
    hooks.py                 puts all that into detectron2
"""
