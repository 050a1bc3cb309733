"""What a builder does to detectron2's catalogs, noted in the rank that builds and done again in the others."""

from __future__ import annotations

import pickle
import sys
from contextlib import ExitStack
from importlib import import_module
from typing import Any, Callable

from lightcoco._base.patching import replaced
from lightcoco._move.once.digests import ValueDigest
from lightcoco._move.result.layout import Unshareable

CATALOGS = "detectron2.data.catalog"


class CatalogWatch:
    def __init__(self) -> None:
        self._module: Any = sys.modules.get(CATALOGS)
        if self._module is None:
            return
        self._registered = dict(self._module.DatasetCatalog.data)
        self._names = set(self._module.MetadataCatalog.data)
        self._before = {place: (value, _pickled(value)) for place, value in self._values().items()}
        # Setting a value that is there already changes nothing here, but another rank may lack it.
        self._set: set[tuple[str, str]] = set()

    def start(self, watches: ExitStack) -> None:
        def noting(assign: Any) -> Any:
            def __setattr__(metadata: Any, key: str, value: Any) -> None:
                assign(metadata, key, value)
                self._set.add((metadata.name, key))

            return __setattr__

        if self._module is not None:
            watches.enter_context(replaced(self._module.Metadata, "__setattr__", noting))

    def _values(self) -> dict[tuple[str, str], Any]:
        catalog = self._module.MetadataCatalog.data
        return {(name, key): value for name, each in catalog.items() for key, value in vars(each).items()}

    def changes(self) -> bytes | None:
        """One pickle, so that a long list of classes comes back as a real list."""
        if self._module is None:
            if CATALOGS in sys.modules:
                raise Unshareable("it imports detectron2, so what it registers cannot be told apart")
            return None
        if self._module.DatasetCatalog.data != self._registered:
            raise Unshareable("it changes DatasetCatalog")
        after, forgotten = self._values(), self._names - set(self._module.MetadataCatalog.data)
        steps: list[tuple[Any, ...]] = [("forget", name, "", None) for name in forgotten]
        steps += [("delete", *place, None) for place in self._before if place not in after]
        for place, value in after.items():
            old, pickled = self._before.get(place, (None, None))
            if place in self._before and (_pickled(value) != pickled or (pickled is None and value is not old)):
                steps.append(("edit" if value is old else "replace", *place, value))
            elif place in self._set or place not in self._before:
                steps.append(("set", *place, value))
        try:
            return pickle.dumps(steps) if steps else None
        except Exception as error:
            raise Unshareable(f"it sets metadata that cannot be pickled: {error}") from None


def on_read(watches: ExitStack, note: Callable[[str], None]) -> None:
    """Gives `note` "dataset.key" before a value is read. Setting one reads it first."""

    def __getattribute__(metadata: Any, key: str) -> Any:
        if not key.startswith("_") and not hasattr(type(metadata), key):
            note(f"{metadata.name}.{key}")
        return object.__getattribute__(metadata, key)

    if CATALOGS in sys.modules:
        watches.enter_context(replaced(sys.modules[CATALOGS].Metadata, "__getattribute__", lambda _: __getattribute__))


def stamp(place: str) -> str | None:
    name, _, key = place.rpartition(".")
    try:
        return ValueDigest(vars(sys.modules[CATALOGS].MetadataCatalog.data[name])[key]).digest
    except Exception:  # there is none, or it does not pickle
        return None


def replay(changes: bytes) -> None:
    catalog = import_module(CATALOGS).MetadataCatalog
    for step, name, key, value in pickle.loads(changes):
        if step == "forget":
            catalog.pop(name, None)
        elif step == "delete":
            getattr(catalog.data.get(name), "__dict__", {}).pop(key, None)
        elif step == "set":
            setattr(catalog.get(name), key, value)
        elif step == "edit" and isinstance(old := vars(catalog.get(name)).get(key), (list, dict, set)):
            old.clear()  # in place, since the script may refer to it too
            (old.extend if isinstance(old, list) else old.update)(value)
        else:
            vars(catalog.get(name))[key] = value


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None
