"""pycocotools' API, answered from a store.

    tables.py      a store as the dict that `json.load` would give
    indexing.py    the dicts that `createIndex` would build from it
    queries.py     `getAnnIds` from the store's columns
    fields.py      what both need: a field of every record, and whether an edit has touched it
    derived.py     the arrays behind them, which all processes map
    api.py         `lightcoco.COCO`, which puts those together
    serving.py, known.py    another library's class on a store, and the versions that may be
    refusals.py    the files that pycocotools cannot index
    data_list.py, image_filter.py, index.py    mmdet's CocoDataset on a store

Only api.py imports pycocotools, and this file must not: another library may yet take pycocotools' name.
"""
