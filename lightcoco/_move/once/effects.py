"""What a builder does to its process besides building, which the ranks that skip the build have to do too."""

from __future__ import annotations

import os
import pickle
import random
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lightcoco._move.once import metadata
from lightcoco._move.result.layout import Unshareable
from lightcoco._move.watching import before_each_call


class Effects(NamedTuple):
    # For each global generator that has moved: the state that the draws followed from, if any, and the state after.
    draws: dict[str, tuple[bytes | None, bytes]] = {}  # noqa: RUF012
    torch_seed: int | None = None  # `torch.manual_seed` also seeds the GPUs
    environment: dict[str, str | None] = {}  # noqa: RUF012
    catalogs: bytes | None = None

    def repeatable_draws(self) -> list[str]:
        """The generators from which this process would have made the same draws."""
        now = _states() if self.draws else {}
        return [name for name, (before, _) in self.draws.items() if name in now and before in (None, now[name])]

    def replay(self) -> None:
        generators = self.repeatable_draws()
        if self.torch_seed is not None:
            import torch

            torch.manual_seed(self.torch_seed)
            generators += {"torch"} & self.draws.keys()
        for name in generators:
            _restore(name, self.draws[name][1])
        for name, value in self.environment.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        if self.catalogs:
            metadata.replay(self.catalogs)


def _states() -> dict[str, bytes]:
    found = {"random": random.getstate(), "numpy": np.random.get_state()}
    if hasattr(sys.modules.get("torch"), "get_rng_state"):
        found["torch"] = sys.modules["torch"].get_rng_state().numpy()
    return {name: pickle.dumps(state) for name, state in found.items()}


def _restore(name: str, pickled: bytes) -> None:
    state: Any = pickle.loads(pickled)
    if name == "torch":
        sys.modules["torch"].set_rng_state(sys.modules["torch"].from_numpy(state))
    else:
        (random.setstate if name == "random" else np.random.set_state)(state)


class EffectsWatch:
    def __init__(self) -> None:
        self._states, self._environment = _states(), dict(os.environ)
        self._seeded: set[str] = set()  # before any draw, so that where the generator stood makes no difference
        self._gpu_seed: int | None = None
        self._catalogs = metadata.CatalogWatch()

    def start(self, watches: ExitStack) -> None:
        self._catalogs.start(watches)
        for name, module in {"random": random, "numpy": np.random}.items():
            watches.enter_context(before_each_call(module, "seed", partial(self._seeding, name)))
        if "torch" in self._states:  # `torch.manual_seed` calls this first, under whichever name it is called
            watches.enter_context(before_each_call(sys.modules["torch"].cuda, "manual_seed_all", self._seeding_gpus))

    def _seeding(self, name: str, *arguments: Any, **named: Any) -> None:
        seed = next(iter([*arguments, *named.values()]), None)
        if seed is not None and _states()[name] == self._states[name]:
            self._seeded.add(name)

    def _seeding_gpus(self, seed: int) -> None:
        self._gpu_seed = int(seed)
        self._seeding("torch", seed)

    def effects(self) -> Effects:
        before, after, torch = dict(self._states), _states(), sys.modules.get("torch")
        if torch is not None and "torch" in after and "torch" not in before:  # the builder imported it
            raise Unshareable("it imports torch, so what it does to torch's generators cannot be seen")
        if torch is not None and self._gpu_seed not in (None, torch.initial_seed()):
            raise Unshareable("it seeds the GPUs apart from the CPU")
        moved = [name for name in before if after[name] != before[name]]
        draws = {name: (None if name in self._seeded else before[name], after[name]) for name in moved}
        environment = {name: os.environ.get(name) for name, _ in self._environment.items() ^ os.environ.items()}
        return Effects(draws, self._gpu_seed, environment, self._catalogs.changes())
