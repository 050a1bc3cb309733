"""pycocotools' API, answered from a store.

    tables.py      a store as the dict that `json.load` would give
    indexing.py    the dicts that `createIndex` would build from it
    fields.py      a field of every record, from the store's column while it is unedited; and so `getAnnIds`
    derived.py     the arrays behind those, which all processes map
    api.py         `lightcoco.COCO`, which puts them together
    classes.py     notices that another library's class is given a file; serving.py puts that object on a store

Only api.py imports pycocotools, and this file must not: another library may yet take pycocotools' name.
"""
