"""What a builder does to random generators, the environment and detectron2's metadata. The other ranks do it too."""

from __future__ import annotations

import os
import pickle
import random
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, Callable, Iterator

import numpy as np

from lightcoco._move.result.layout import Unshareable
from lightcoco._move.watching import Watches

CATALOGS = "detectron2.data.catalog"


class Effects:
    """Made before the builder runs, and asked afterwards."""

    def __init__(self) -> None:
        self._generators, self._environment, self._metadata = generator_states(), dict(os.environ), _metadata()
        self._unloaded = {"torch", CATALOGS} - set(sys.modules)
        self._registered = catalog("DatasetCatalog")
        self._when_set: dict[str, bytes | None] = {}  # a generator's state just before it was first seeded or restored
        self.restored: set[str] = set()  # the generators that were given a whole state, and no seed since
        self._is_seeded_at_random = False
        self._gpu_seed: int | None = None

    def start(self, watches: Watches) -> None:
        torch = sys.modules.get("torch")
        watches.before(random, "seed", partial(self._seeding, "Python"))
        watches.before(random, "setstate", partial(self._restoring, "Python"))
        watches.before(np.random, "seed", partial(self._seeding, "numpy"))
        watches.before(np.random, "set_state", partial(self._restoring, "numpy"))
        # `torch.manual_seed` calls this first, under whichever name it is called.
        watches.before(sys.modules.get("torch.cuda"), "manual_seed_all", self._seeding_gpus)
        watches.before(torch, "seed", partial(self._seeding, "torch"))
        watches.before(torch, "set_rng_state", partial(self._restoring, "torch"))

    def _seeding(self, name: str, *arguments: Any, **named: Any) -> None:
        self._is_seeded_at_random |= next(iter([*arguments, *named.values()]), None) is None
        self._note_state(name)
        self.restored.discard(name)

    def _seeding_gpus(self, seed: int) -> None:
        self._gpu_seed = int(seed)
        self._seeding("torch", seed)

    def _restoring(self, name: str, *_: Any, **__: Any) -> None:
        self._note_state(name)
        self.restored.add(name)

    def _note_state(self, name: str) -> None:
        if name not in self._when_set:
            self._when_set[name] = generator_states()[name]

    def has_drawn(self) -> bool:
        return generator_states() != self._generators or bool(self.drawn_from())

    def drawn_from(self) -> dict[str, bytes | None]:
        """The earlier states that have made a difference, since the builder drew before it set any seed."""
        reached = {**generator_states(), **self._when_set}
        return {name: state for name, state in self._generators.items() if reached[name] != state}

    def _are_generators_known(self) -> bool:
        """Whether the builder would have left each generator that it set at one state in all ranks, or as it was."""
        if self._is_seeded_at_random or ("torch" in self.restored and self._gpu_seed is not None):
            return False
        # One that is back at its first state unrestored may have been restored under a name that is not watched.
        now = generator_states()
        return all((now[name] == self._generators[name]) == (name in self.restored) for name in self._when_set)

    def pickled(self) -> bytes:
        """For `replay`. Raises if the builder has done something that cannot be repeated."""
        if imported := self._unloaded.intersection(sys.modules):
            library = min(imported).partition(".")[0]
            raise Unshareable(f"it imports {library}, whose seeds and catalogs could not be watched before that")
        if catalog("DatasetCatalog") != self._registered:
            raise Unshareable("it changes DatasetCatalog")
        if not self._are_generators_known():
            raise Unshareable("it sets a random generator to a state that may differ between ranks")
        if self._gpu_seed is not None and self._gpu_seed != sys.modules["torch"].initial_seed():
            raise Unshareable("it seeds the GPUs apart from the CPU")
        try:
            return pickle.dumps([*self._steps()])
        except Exception as error:
            raise Unshareable(f"it sets metadata that cannot be pickled: {error}") from None

    def _steps(self) -> Iterator[Callable[[], object]]:
        if self._gpu_seed is not None:
            yield partial(_seed_torch, self._gpu_seed)
        for name, state in generator_states().items():
            if state != self._generators[name]:
                yield partial(_set_generator, name, state, None if name in self._when_set else self._generators[name])
        for name, _ in self._environment.items() ^ os.environ.items():
            yield partial(_set_variable, name, os.environ.get(name))
        after = _metadata()
        for place in self._metadata.keys() - after.keys():
            yield partial(_delete_metadata, *place)
        for place, (value, pickled) in after.items():
            old, was = self._metadata.get(place, (None, b""))
            if pickled != was or (pickled is None and value is not old):
                yield partial(_set_metadata, *place, value, is_edit=value is old)


def replay(effects: bytes) -> None:
    for step in pickle.loads(effects):
        step()


def generator_states() -> dict[str, bytes | None]:
    states = {"Python": random.getstate(), "numpy": np.random.get_state()}
    if hasattr(sys.modules.get("torch"), "get_rng_state"):
        states["torch"] = sys.modules["torch"].get_rng_state().numpy()
    return {"torch": None, **{name: pickle.dumps(state) for name, state in states.items()}}


def _seed_torch(seed: int) -> None:
    import_module("torch").manual_seed(seed)  # which also seeds the GPUs


def _set_generator(name: str, pickled: Any, only_from: bytes | None) -> None:
    """A rank whose generator stood elsewhere would have made other draws, so it keeps its own."""
    if only_from not in (None, generator_states()[name]):
        return
    state: Any = pickle.loads(pickled)
    if name == "torch":
        sys.modules["torch"].set_rng_state(sys.modules["torch"].from_numpy(state))
    else:
        (random.setstate if name == "Python" else np.random.set_state)(state)


def _set_variable(name: str, value: str | None) -> None:
    os.environ.pop(name, None)
    os.environ.update({} if value is None else {name: value})


def catalog(name: str) -> dict[str, Any]:
    """What one of detectron2's two catalogs holds now."""
    return dict(getattr(sys.modules[CATALOGS], name).data) if CATALOGS in sys.modules else {}


def _metadata() -> dict[tuple[str, str], tuple[Any, bytes | None]]:
    """By dataset and key, each value and its pickle, if it has one."""
    found: dict[tuple[str, str], tuple[Any, bytes | None]] = {}
    for name, metadata in catalog("MetadataCatalog").items():
        for key, value in vars(metadata).items():
            found[name, key] = value, None
            with suppress(Exception):
                found[name, key] = value, pickle.dumps(value)
    return found


def _delete_metadata(name: str, key: str) -> None:
    datasets = import_module(CATALOGS).MetadataCatalog.data
    if key == "name":  # which a dataset has for as long as it is in the catalog
        datasets.pop(name, None)
    elif name in datasets:
        vars(datasets[name]).pop(key, None)


def _set_metadata(name: str, key: str, value: Any, is_edit: bool) -> None:
    metadata = import_module(CATALOGS).MetadataCatalog.get(name)
    if key not in vars(metadata):
        setattr(metadata, key, value)
    elif is_edit and isinstance(old := vars(metadata)[key], (list, dict, set)):
        old.clear()  # in place, since the script may refer to it too
        (old.extend if isinstance(old, list) else old.update)(value)
    else:
        vars(metadata)[key] = value
