"""Making another library's COCO class read from a store.

The class's own `__init__` runs, and so sets and prints what it always does. Only two things are replaced: what its
`json.load` gives, and the loops of its `createIndex`. `_serve/coco/classes.py` notices the calls.
"""

from __future__ import annotations

import builtins
import codecs
import functools
import io
import json
import os
import threading
from types import ModuleType
from typing import Any, Callable

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.patching import after_import, replaced
from lightcoco._base.stock_json import is_json_unpatched
from lightcoco._places.opening import open_store, plain_json
from lightcoco._serve.coco import classes as coco_classes
from lightcoco._serve.coco.classes import CLASSES, Call
from lightcoco._serve.coco.indexing import lazy_index
from lightcoco._serve.coco.known import is_known
from lightcoco._serve.coco.queries import speed_up
from lightcoco._serve.coco.refusals import require_object
from lightcoco._serve.coco.tables import document_of
from lightcoco._store import traits
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store

_FASTER = "faster_coco_eval.core.coco"
_LVIS_NAMES = {"imgToAnns": "img_ann_map", "catToImgs": "cat_img_map"}
_PIECE = 1 << 20

_being_loaded: dict[int, Store] = {}  # by the id of the object whose `__init__` is running


def serve_to_evaluators(file: str) -> None:
    """Give detectron2's evaluators this ground truth from its store, with or without `lightcoco run`."""
    coco_classes.registered.add(os.path.abspath(file))
    _hook_for_evaluators()


@functools.lru_cache(maxsize=None)  # once a process
def _hook_for_evaluators() -> None:
    """Under `lightcoco run` this has no effect: its own hook came first, and serves these files too."""

    def serve(call: Call) -> bool:
        if not call.is_for_registered_truth:
            return False
        store = None
        try:
            store = checked_store(call.library, call.file, open_store)
        except (LightCocoError, OSError) as error:
            label = coco_classes.label(call.library, call.file)
            log.warn(f"left {label} alone: {error}")
        initialise(call, store)
        return True

    for name in CLASSES:
        after_import(name, functools.partial(coco_classes.hook, serve))


def checked_store(library: ModuleType, file: str, opener: Callable[[str], Store]) -> Store:
    """Raises a LightCocoError with the reason why the class must load the file itself."""
    if not is_known(library):
        raise LightCocoError(f"{library.__name__} is patched, or is not a version that lightcoco knows")
    loader = library.json.original if type(library.json) is _Json else library.json
    if loader is not json or not is_json_unpatched() or builtins.open is not io.open:
        raise LightCocoError("json.load or open has been replaced")
    store = opener(file)
    require_object(store)
    return store


def require_plain(file: str) -> None:
    """Raises unless `json.load(open(file))` sees the text that a conversion sees, which takes more encodings."""
    with open(file) as text:
        head: Any = text.buffer.read(_PIECE)
        if not head.lstrip(b" \t\r\n").startswith(b"{") or b"\0" in head[:4]:
            raise LightCocoError("it is not a JSON object in plain UTF-8")
        while head and codecs.lookup(text.encoding).name != "utf-8":
            if not head.isascii():
                raise LightCocoError(f"it is not ASCII, and the locale would have it read as {text.encoding}")
            head = text.buffer.read(_PIECE)


def rewrites_ids(library: str, store: Store) -> bool:
    """faster-coco-eval turns image ids into integers as it indexes."""
    return library == _FASTER and any(map(store.tally_of, (traits.IMAGE_WITH_ODD_ID, traits.ODD_IMAGE_ID)))


def initialise(call: Call, store: Store | None) -> None:
    """Without a store the class loads as usual, and is given JSON even if the name is a store's."""
    if store is None:
        with plain_json(call.file) as file:
            return call.initialise(file)
    _hook_indexing(call.library)
    # The class opens the name before it loads, and a store's or a deleted file's cannot be opened.
    instead = None if os.path.isfile(call.file) else os.devnull
    _being_loaded[id(call.coco)] = store
    try:
        with replaced(call.library, "json", lambda original: _Json(original, instead or call.file, store)):
            call.initialise(instead)
    finally:
        del _being_loaded[id(call.coco)]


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
def _hook_indexing(library: ModuleType) -> None:
    kind = getattr(library, CLASSES[library.__name__])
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
        if library.__name__ == _FASTER and 0 in index.anns:  # of which it warns
            emptied["annotations"] = [index.anns[0]]
        vars(twin).update(vars(self), dataset={**self.dataset, **emptied})
        original(twin)
        self.cats = twin.cats
        for name in ("anns", "imgs", "imgToAnns", "catToImgs"):
            setattr(self, names.get(name, name), getattr(index, name))

    setattr(kind, method, create_index)
    speed_up(kind)


def _lazy_index(library: ModuleType, coco: Any, is_outermost: bool) -> Any:
    if library.__name__ == _FASTER:
        # Its index is pycocotools' if image ids are integers and no annotation lacks its image. The store can tell
        # that only while no other code has had the records.
        store = _being_loaded.get(id(coco)) if is_outermost else None
        if store is None or rewrites_ids(_FASTER, store) or store.record_count != store.images.count:
            return None
    return lazy_index(coco.dataset)
