"""Serving a registered dataset from a store, where that is known to give what its loader gives."""

from __future__ import annotations

import inspect
import sys
from importlib import import_module
from typing import Any, Callable, Mapping

from lightcoco._base.errors import LightCocoError
from lightcoco._base.fingerprint import is_unpatched
from lightcoco._base.patching import can_divert, diverted, namespaces
from lightcoco._base.stock_json import is_json_unpatched
from lightcoco._places.opening import open_unasked
from lightcoco._serve.detectron2.loaders import counterpart
from lightcoco._serve.detectron2.trial import only_call
from lightcoco._serve.known import LOADER_NAMES, counterpart_of
from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.refusals import require_ids, require_object, require_plain
from lightcoco._store.reader import Store


class NoCounterpart(Exception):
    """Why the registered function has to run."""


def from_store(
    registered: Callable[[], Any],
    as_list: Callable[[LightCocoDataset], Any],
    is_left: Callable[[Any], bool] = lambda file: False,
) -> Any:
    """Call the registered function, with `as_list` of lazy records in place of its loader's result.

    `is_left` says which annotation files must not be served.
    """
    call = only_call(registered, _loaders())
    if call is None:
        raise NoCounterpart("its function does not just return the result of a known loader")
    loader, kind = call.loader, counterpart_of(call.loader)
    if kind is None:
        raise NoCounterpart(f"its {loader.__name__} is not a version that lightcoco knows")
    signature = inspect.signature(loader)

    def bind(*arguments: Any, **keywords: Any) -> dict[str, Any]:
        binding = signature.bind(*arguments, **keywords)
        binding.apply_defaults()
        return binding.arguments

    try:
        bound = bind(*call.arguments, **call.keywords)
        if is_left(bound["json_file"]):
            raise NoCounterpart("--leave names its file")
        _counterpart(kind, loader.__globals__, bound)
    except (LightCocoError, OSError, ImportError, KeyError, TypeError, ValueError) as error:
        # The loader may cope, and if it fails, its own error is what the script expects.
        raise NoCounterpart(f"{type(error).__name__}: {error}") from None

    def instead(*arguments: Any, **keywords: Any) -> Any:
        bound = bind(*arguments, **keywords)
        records, metadata = _counterpart(kind, loader.__globals__, bound)
        if metadata:
            loader.__globals__["MetadataCatalog"].get(bound["dataset_name"]).set(**metadata)
        return as_list(records)

    with diverted(loader, instead):
        return registered()


def _loaders() -> list[Any]:
    found = (namespace.get(name) for namespace in namespaces() for name in LOADER_NAMES)
    return list({each: None for each in found if can_divert(each)})


def _counterpart(
    kind: str, project: Mapping[str, Any], bound: Mapping[str, Any]
) -> tuple[LightCocoDataset, Mapping[str, Any]]:
    """`project` is the loader's globals, and `bound` its arguments, by name."""
    if not is_json_unpatched():
        raise NoCounterpart("json.load has been replaced or patched")
    if kind == "panoptic":
        return counterpart(kind, project, bound, _open_plain)
    if bound["dataset_name"] is None:
        raise NoCounterpart("its loader is given no dataset_name, so it keeps the file's category ids")
    keys = bound["extra_annotation_keys"] or []
    if type(keys) is not list or (keys and kind != "coco"):
        raise NoCounterpart("its loader is given extra_annotation_keys")
    if kind == "lvis":
        _require_stock("LVIS", "lvis", "lvis.lvis")
    else:
        _require_stock("COCO", "pycocotools.coco", "pycocotools.coco")
    dataset, metadata = counterpart(kind, project, bound, _open_plain)
    _require_loadable(dataset._store)
    return dataset, metadata


def _open_plain(path: str) -> Store:
    require_plain(path)
    return open_unasked(path)


def _require_stock(name: str, imported_from: str, defined_in: str) -> None:
    """The fingerprint covers the loader's import of this class, but not what that finds."""
    kind = getattr(import_module(imported_from), name)
    module = sys.modules.get(defined_in)
    if module is None or module.__name__ != defined_in or not is_unpatched(kind, module):
        raise NoCounterpart(f"{imported_from}.{name} has been replaced or patched")


def _require_loadable(store: Store) -> None:
    """The formats serve some files that the loaders fail on."""
    require_object(store)
    require_ids(store, {"categories": store.categories})
    if not (store.categories and store.images.count and store.annotations.count):
        raise NoCounterpart("its file has no categories, no images or no annotations")
    if not all("name" in category for category in store.categories):
        raise NoCounterpart("its file has a category without a name")
