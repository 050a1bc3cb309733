"""A LightCocoDataset in detectron2's catalogs: it leaves as a list, and fills in the metadata that is not set.

detectron2 neither filters a torch Dataset nor gives it proposals, and its evaluators need the file and its class ids.
"""

from __future__ import annotations

import functools
import inspect
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from types import FunctionType, ModuleType
from typing import Any, Callable

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.catalog import Metadata
from torch.utils.data import ConcatDataset, Dataset, Subset

from lightcoco._base.errors import LightCocoError
from lightcoco._base.introspection import callers, codes_in
from lightcoco._containers import SharedList
from lightcoco._serve.detectron2 import lists
from lightcoco._serve.detectron2.evaluators import offer_to_evaluators
from lightcoco._serve.detectron2.metadata import (
    FILES,
    KEYS,
    Numbering,
    numbering_of,
    registered_as,
    require_agreement,
    way_back,
)
from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.records.detection import THING_IDS

_filled: dict[tuple[str, str], Any] = {}  # by name and key, a copy of each value that came from a dataset
_called: set[str] = set()  # the names whose function need not be called to learn their metadata
_given: set[str] = set()  # the names whose records the script has been given
_numberings: dict[str, list[Numbering]] = {}  # by name, those of its latest records
# The name whose function is running, and by their `id` the datasets that it has made or read.
_getting: ContextVar[tuple[str, dict[int, LightCocoDataset]] | None] = ContextVar("getting", default=None)
# Meanwhile their numberings lie in its metadata, since `share` takes that to the ranks and jobs that do not build.
_USED = "_lightcoco_used"

_TOO_LATE = "the records that the catalog has already given out. Set the mapping before the dataset is first asked for."
_OWN_CODE = (
    "the records that your transform or registered function is given, and lightcoco cannot tell whether that code "
    "renumbers them. Register the plain LightCocoDataset under a name of its own, with the mapping unless your code "
    "applies it, and make this dataset's records from DatasetCatalog.get of that name."
)


def install() -> None:
    catalog = type(DatasetCatalog)
    for owner, name, hook in [
        (LightCocoDataset, "__init__", _open),
        (LightCocoDataset, "__getitem__", _read),
        (catalog, "get", _get),
        (catalog, "__setitem__", _register),
        (Metadata, "__getattr__", _read_missing),
        (Metadata, "__setattr__", _set),
    ]:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(hook(original)))


def listed(name: str, load: Callable[[], Any]) -> Any:
    """What the catalog gives for this name, whose function `load` calls."""
    result, used = _noting_uses(name, load)
    parts = _parts_of(result)
    datasets = [part for part in parts if _holds_dataset(part)]
    if not used and not datasets:
        return result
    _forget(name)
    metadata = vars(MetadataCatalog.get(name))
    _require_same_numbers(name, metadata)  # the mapping may have been edited in place
    described = {id(each): registered_as(name, each, metadata, is_alone=each is result) for each in datasets}
    class_lists = {repr(found.get("thing_classes")) for dataset, found in described.values() if dataset._is_as_stored}
    if len(class_lists) > 1 and THING_IDS not in metadata:
        raise ValueError(
            f"dataset {name!r} joins files with different categories, so a class would mean one thing in each. Join "
            f"them with `lightcoco merge`, or set its {THING_IDS} to cover them all."
        )
    numberings = [numbering_of(dataset) for dataset, _ in described.values()]
    if len(datasets) < len(parts):  # the function may have made the other parts from any dataset that it used
        numberings += used
    require_agreement(name, metadata, numberings, _OWN_CODE)
    _fill(name, [found for _, found in described.values()])
    _numberings[name] = numberings
    _given.add(name)
    return _as_list(result, lambda each: described[id(each)][0]) if datasets else result


def _noting_uses(name: str, load: Callable[[], Any]) -> tuple[Any, list[Numbering]]:
    """The function's result, and the numbering of each LightCocoDataset that it made or read."""
    _called.add(name)
    token = _getting.set((name, {}))
    try:
        result = load()
    finally:
        _getting.reset(token)
        used = vars(MetadataCatalog.data[name]).pop(_USED, []) if name in MetadataCatalog.data else []
    return result, used


def _parts_of(value: Any) -> list[Any]:
    """What a sum or a Subset is made of. By types alone: `isinstance` would count as a use of trial.py's stand-in."""
    if type(value) is ConcatDataset:
        return [part for each in value.datasets for part in _parts_of(each)]
    return _parts_of(value.dataset) if type(value) is Subset else [value]


def _holds_dataset(value: Any) -> bool:
    return any(issubclass(type(part), LightCocoDataset) for part in _parts_of(value))


def _as_list(value: Any, registered: Callable[[LightCocoDataset], LightCocoDataset]) -> Any:
    if not _holds_dataset(value):
        return lists.over(value) if isinstance(value, Dataset) else list(value)
    if type(value) is ConcatDataset:
        return SharedList.joined(_as_list(each, registered) for each in value.datasets)
    if type(value) is Subset:
        return _as_list(value.dataset, registered).take(value.indices)
    dataset = registered(value)
    return lists.over(copy(dataset) if dataset._is_as_stored else dataset)  # a copy has no `_source`: see `_note_use`


def _require_same_numbers(name: str, metadata: dict[str, Any]) -> None:
    if name in _given:
        require_agreement(name, metadata, _numberings[name], _TOO_LATE)


def _fill(name: str, described: list[dict[str, Any]]) -> None:
    """Set what all the datasets say alike, unless the user has."""
    metadata = vars(MetadataCatalog.get(name))
    for key, value in described[0].items() if described else ():
        if key not in metadata and all(each.get(key) == value for each in described):
            metadata[key] = value
            _filled[name, key] = copy(value)
            if key in FILES and value:
                offer_to_evaluators(value)


def _forget(name: str) -> None:
    """A value that has been edited in place is the user's."""
    metadata = vars(MetadataCatalog.data[name]) if name in MetadataCatalog.data else {}
    for key in KEYS:
        if (name, key) in _filled and _filled.pop((name, key)) == metadata.get(key):
            metadata.pop(key, None)


def _open(original: Callable[..., None]) -> Callable[..., None]:
    get = inspect.unwrap(type(DatasetCatalog).get).__code__

    def __init__(dataset: LightCocoDataset, *arguments: Any, **keywords: Any) -> None:
        if _getting.get() is None and any(frame.f_code is get for _, frame in callers()):
            raise ImportError(
                "lightcoco was first imported inside a registered function, which is too late for detectron2 to filter "
                "and evaluate this dataset. Import it at the top of the file."
            )
        original(dataset, *arguments, **keywords)
        _note_use(dataset)

    return __init__


def _read(original: Callable[..., Any]) -> Callable[..., Any]:
    def __getitem__(dataset: LightCocoDataset, index: Any) -> Any:
        _note_use(dataset)
        return original(dataset, index)

    return __getitem__


def _note_use(dataset: LightCocoDataset) -> None:
    """Only a dataset that the script made has a `_source`. What the catalog gave is a list like any loader's."""
    getting = _getting.get()
    if getting is None or dataset._source is None:
        return
    name, seen = getting
    if id(dataset) not in seen:
        seen[id(dataset)] = dataset
        metadata, numbering = vars(MetadataCatalog.get(name)), numbering_of(dataset)
        if numbering not in metadata.setdefault(_USED, []):
            metadata[_USED].append(numbering)


def _get(original: Callable[..., Any]) -> Callable[..., Any]:
    def get(catalog: Any, name: str) -> Any:
        return listed(name, lambda: original(catalog, name))

    return get


def _register(original: Callable[..., None]) -> Callable[..., None]:
    def register(catalog: Any, name: str, function: Any) -> None:
        _called.discard(name)
        _given.discard(name)
        _numberings.pop(name, None)
        _forget(name)
        original(catalog, name, function)

    return register


def _read_missing(original: Callable[..., Any]) -> Callable[..., Any]:
    """An evaluator may be made before its dataset has been loaded."""

    def read(metadata: Any, key: str) -> Any:
        name = metadata.name
        if key in KEYS and name not in _called and _mentions_dataset(DatasetCatalog.data.get(name)):
            try:
                DatasetCatalog.get(name)
            except (LightCocoError, OSError) as error:  # a Visualizer does without, on a machine that lacks the file
                _called.discard(name)
                raise AttributeError(f"dataset {name!r} has no {key}, since it cannot be opened: {error}") from error
            _given.discard(name)
            return getattr(metadata, key)
        truth = vars(metadata).get("json_file")
        if key == THING_IDS and truth and (ids := way_back(name, truth, _numberings.get(name, ()))):
            return ids  # for a list that the function made, which fills in nothing
        return original(metadata, key)

    return read


def _set(original: Callable[..., None]) -> Callable[..., None]:
    """The original reads the key first, and refuses to change a value."""

    def assign(metadata: Any, key: str, value: Any) -> None:
        if key in KEYS and (key not in vars(metadata) or (metadata.name, key) in _filled):
            _require_same_numbers(metadata.name, {key: value})
            _filled.pop((metadata.name, key), None)
            vars(metadata)[key] = value
        else:
            original(metadata, key, value)

    return assign


def _mentions_dataset(value: Any, depth: int = 3) -> bool:
    """Whether calling this may give a LightCocoDataset. Other loaders are slow, so they are called only when asked.

    A wrong guess costs one call, or leaves the metadata missing until the first `get`, as for any registered function.
    """
    if _holds_dataset(value) or (inspect.isclass(value) and issubclass(value, LightCocoDataset)):
        return True
    if isinstance(value, functools.partial):
        return _mentions_dataset(value.func, depth)
    function = value.__func__ if inspect.ismethod(value) else value
    if type(function) is not FunctionType or not depth:
        return False
    names = {name for code in codes_in(function.__code__) for name in code.co_names}
    reached = [*map(function.__globals__.get, names), *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            reached.append(cell.cell_contents)
    reached += [vars(each).get(name) for each in reached if type(each) is ModuleType for name in names]
    return "LightCocoDataset" in names or any(_mentions_dataset(each, depth - 1) for each in reached)
