"""Making another library's COCO class read from a store.

The class's own `__init__` runs, and so sets and prints what it always does. Only two things are replaced: what its
`json.load` gives, and the loops of its `createIndex`. classes.py notices the calls.
"""

from __future__ import annotations

import builtins
import functools
import io
import json
import os
import threading
from types import ModuleType
from typing import Any, Callable

from lightcoco import _kernel
from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.fingerprint import fingerprint
from lightcoco._base.patching import after_import, replaced
from lightcoco._base.stock_json import is_json_unpatched
from lightcoco._places.opening import open_store, open_unasked, plain_json
from lightcoco._serve import known
from lightcoco._serve.coco import classes
from lightcoco._serve.coco.fields import annotation_ids
from lightcoco._serve.coco.indexing import lazy_index
from lightcoco._serve.coco.tables import document_of
from lightcoco._serve.refusals import FASTER, require_object, require_plain, rewrites_ids
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store

_LVIS_NAMES = {"imgToAnns": "img_ann_map", "catToImgs": "cat_img_map"}

_being_loaded: dict[int, Store] = {}  # by the id of the object whose `__init__` is running


def serve_to_evaluators(file: str) -> None:
    """Give detectron2's evaluators this ground truth from its store, with or without `lightcoco run`."""
    if not classes.registered:  # under `lightcoco run` its own hook came first, and serves these files too
        for name in classes.CLASSES:
            after_import(name, functools.partial(classes.hook, _registered_store))
    classes.registered.add(os.path.abspath(file))


def _registered_store(library: ModuleType, file: str, is_registered: bool) -> Store | None:
    try:
        return checked_store(library, file, is_registered) if is_registered else None
    except (LightCocoError, OSError) as error:
        log.warn(f"left {classes.label(library, file)} alone: {error}")
        return None


def checked_store(library: ModuleType, file: str, is_registered: bool, is_asked_for: bool = False) -> Store:
    """Raises a LightCocoError with the reason why the class must load the file itself."""
    if known.coco_fingerprint(library) not in known.COCO_CLASSES:
        raise LightCocoError(f"{library.__name__} is patched, or is not a version that lightcoco knows")
    loader = library.json.original if type(library.json) is _Json else library.json
    if loader is not json or not is_json_unpatched() or builtins.open is not io.open:
        raise LightCocoError("json.load or open has been replaced")
    if not is_registered:
        require_plain(file)
    if is_registered or is_asked_for:
        store = open_store(file)
    elif _kernel.is_compiled():
        store = open_unasked(file)
    else:
        raise LightCocoError("lightcoco was installed without a C compiler, so a store would be slower than loading")
    require_object(store)
    return store


def initialise(library: ModuleType, coco: Any, file: str, store: Store | None, run: Callable[[str], None]) -> None:
    """`run` calls the class's `__init__` on a file. Without a store it loads as usual, from an export if need be."""
    if store is None:
        with plain_json(file) as plain:
            return run(plain)
    _hook_class(library)
    # The class opens the name before it loads, and a store's or a deleted file's cannot be opened.
    file = file if os.path.isfile(file) else os.devnull
    _being_loaded[id(coco)] = store
    try:
        with replaced(library, "json", lambda original: _Json(original, file, store)):
            run(file)
    finally:
        del _being_loaded[id(coco)]


class _Json:
    """The library's `json` module during one `__init__`. Its first load of that file in that thread is served."""

    def __init__(self, original: Any, file: str, store: Store) -> None:
        self._below, self._stores = original, {(threading.get_ident(), file): store}
        self.original: Any = original.original if type(original) is _Json else original  # threads may nest these

    def __getattr__(self, name: str) -> Any:
        return getattr(self._below, name)

    def load(self, file: Any, **named: Any) -> Any:
        store = self._stores.pop((threading.get_ident(), getattr(file, "name", None)), None)  # type: ignore[arg-type]
        return self._below.load(file, **named) if store is None else document_of(store)


@functools.lru_cache(maxsize=None)  # once for each class
def _hook_class(library: ModuleType) -> None:
    kind = getattr(library, classes.CLASSES[library.__name__])
    method, names = ("_create_index", _LVIS_NAMES) if kind.__name__ == "LVIS" else ("createIndex", {})
    original = getattr(kind, method)

    @functools.wraps(original)
    def create_index(self: Any, *arguments: Any, **named: Any) -> None:
        is_plain_call = not any(arguments) and not any(named.values())  # NVIDIA's takes `use_ext`
        index = _lazy_index(library, self, getattr(type(self), method) is create_index) if is_plain_call else None
        if index is None:
            return original(self, *arguments, **named)
        # The original still runs, on a twin without the records, to print what it prints and to index the categories.
        twin = object.__new__(kind)
        emptied: dict[str, list[Any]] = {table: [] for table in TABLES if table in self.dataset}
        if library.__name__ == FASTER and 0 in index.anns:  # of which it warns
            emptied["annotations"] = [index.anns[0]]
        vars(twin).update(vars(self), dataset={**self.dataset, **emptied})
        original(twin)
        self.cats = twin.cats
        for name in ("anns", "imgs", "imgToAnns", "catToImgs"):
            setattr(self, names.get(name, name), getattr(index, name))

    setattr(kind, method, create_index)
    speed_up(kind)


def speed_up(kind: Any) -> None:
    """Have `getAnnIds` answer for all images from the store's columns, if it is pycocotools' own."""
    original: Any = vars(kind).get("getAnnIds")

    def getAnnIds(self: Any, imgIds: Any = (), catIds: Any = (), areaRng: Any = (), iscrowd: Any = None) -> Any:
        is_for_all = type(imgIds) in (list, tuple) and not imgIds
        ids = annotation_ids(self.dataset, catIds, areaRng, iscrowd) if is_for_all else None
        return original(self, imgIds, catIds, areaRng, iscrowd) if ids is None else ids

    if fingerprint(original) == known.GET_ANN_IDS:
        kind.getAnnIds = functools.wraps(original)(getAnnIds)


def _lazy_index(library: ModuleType, coco: Any, is_outermost: bool) -> Any:
    if library.__name__ == FASTER:
        # Its index is pycocotools' if image ids are integers and no annotation lacks its image. The store can tell
        # that only while no other code has had the records.
        store = _being_loaded.get(id(coco)) if is_outermost else None
        if store is None or rewrites_ids(FASTER, store) or store.record_count != store.images.count:
            return None
    return lazy_index(coco.dataset)
