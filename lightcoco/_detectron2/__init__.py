"""detectron2's records, served from stores. Both `lightcoco.detectron2` and `lightcoco run` use this.

loaders.py, lists.py      lazy counterparts of its loaders, and the list that they return
hooks.py                  what is replaced in detectron2; training.py and sampling.py have the replacements
known.py                  the versions of its functions that lightcoco has a counterpart of
takeover.py, trial.py     serving a dataset that a script has registered with one of those
edits.py                  the warning for code that edits the records of a LightCocoDataset
"""
