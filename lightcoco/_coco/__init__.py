"""pycocotools' API, answered from a store.

    api.py          `lightcoco.COCO`, which is read-only and quick
    views.py        its lists and dicts, on the base classes of readonly.py
    document.py     its `dataset` attribute
    editable.py     fills pycocotools' own class with containers that keep edits, for `lightcoco run`
    keys.py         the keys of the dicts and their order, for both
    index.py        the look-ups behind all of these
    refusals.py     the files that pycocotools cannot index
    data_list.py, image_filter.py    what `lightcoco.mmdet` needs besides

Only api.py imports pycocotools, and this file must not: another library may yet take pycocotools' name.
Released pickles name classes in api, views, document, index, data_list and image_filter, so those stay where they are.
"""

from lightcoco._coco.editable import fill

__all__ = ["fill"]
