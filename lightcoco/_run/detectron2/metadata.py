"""What a builder does to detectron2's catalogs, noted in its child and done again in each rank."""

from __future__ import annotations

import pickle
from typing import Any

from detectron2.data.catalog import DatasetCatalog, Metadata, MetadataCatalog

from lightcoco._run.sharing import MustRunInPlace


class Watch:
    """Only for a builder's child, since it patches Metadata for good."""

    def __init__(self) -> None:
        self._registered, self._names = dict(DatasetCatalog.data), set(MetadataCatalog.data)
        self._before = {place: (value, _pickled(value)) for place, value in _values().items()}
        # Setting a value that is there already changes nothing here, but another rank may lack it.
        self._set: set[tuple[str, str]] = set()
        assign = Metadata.__setattr__

        def __setattr__(metadata: Any, key: str, value: Any) -> None:
            assign(metadata, key, value)
            self._set.add((metadata.name, key))

        Metadata.__setattr__ = __setattr__

    def changes(self) -> bytes:
        """One pickle, so that a long list of classes comes back as a real list."""
        if DatasetCatalog.data != self._registered:
            raise MustRunInPlace("it changes DatasetCatalog")
        after = _values()
        steps: list[tuple[Any, ...]] = [("forget", name, "", None) for name in self._names - set(MetadataCatalog.data)]
        steps += [("delete", *place, None) for place in self._before if place not in after]
        for place, value in after.items():
            old, pickled = self._before.get(place, (None, None))
            if place in self._before and (_pickled(value) != pickled or (pickled is None and value is not old)):
                steps.append(("edit" if value is old else "replace", *place, value))
            elif place in self._set or place not in self._before:
                steps.append(("set", *place, value))
        try:
            return pickle.dumps(steps)
        except Exception as error:
            raise MustRunInPlace(f"it sets metadata that cannot be pickled: {error}") from None


def replay(changes: bytes) -> None:
    for step, name, key, value in pickle.loads(changes):
        if step == "forget":
            MetadataCatalog.pop(name, None)
        elif step == "delete":
            vars(MetadataCatalog.data.get(name, Metadata())).pop(key, None)
        elif step == "set":
            setattr(MetadataCatalog.get(name), key, value)
        elif step == "replace" or not _refill(vars(MetadataCatalog.get(name)).get(key), value):
            vars(MetadataCatalog.get(name))[key] = value


def _refill(container: Any, contents: Any) -> bool:
    """In place, since the script may refer to it too."""
    if type(container) is not type(contents) or not isinstance(container, (list, dict, set)):
        return False
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)
    return True


def _values() -> dict[tuple[str, str], Any]:
    return {(name, key): value for name, each in MetadataCatalog.data.items() for key, value in vars(each).items()}


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None
