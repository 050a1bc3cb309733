"""The global random generators of Python, numpy and torch."""

from __future__ import annotations

import pickle
import random
import sys
from functools import partial
from typing import Any

import numpy as np

from lightcoco._share.build.tripwires import precede


def states() -> dict[str, bytes]:
    found = {"random": random.getstate(), "numpy": np.random.get_state()}
    if hasattr(sys.modules.get("torch"), "get_rng_state"):
        found["torch"] = sys.modules["torch"].get_rng_state().numpy()
    return {name: pickle.dumps(state) for name, state in found.items()}


def restore(name: str, pickled: bytes) -> None:
    state: Any = pickle.loads(pickled)
    if name == "torch":
        sys.modules["torch"].set_rng_state(sys.modules["torch"].from_numpy(state))
    else:
        (random.setstate if name == "random" else np.random.set_state)(state)


class Watch:
    """Only for a builder's child, since it patches the functions that set a seed."""

    def __init__(self, before: dict[str, bytes]) -> None:
        self._before = before
        self._seeded: set[str] = set()  # before any draw, so that where the generator stood makes no difference
        seeders = {
            "random": (random, "seed"),
            "numpy": (np.random, "seed"),
            "torch": (sys.modules.get("torch"), "manual_seed"),
        }
        for name in before:
            precede(*seeders[name], partial(self._seeding, name))

    def _seeding(self, name: str, *arguments: Any, **named: Any) -> None:
        seed = next(iter([*arguments, *named.values()]), None)
        if seed is not None and states()[name] == self._before[name]:
            self._seeded.add(name)

    def draws(self) -> dict[str, tuple[bytes | None, bytes]]:
        """For each generator that has moved: the state that the draws followed from, if any, and the state now."""
        before, after = dict(self._before), states()
        if "torch" in after and "torch" not in before:  # the builder imported it
            torch = sys.modules["torch"]
            before["torch"] = pickle.dumps(torch.Generator().manual_seed(torch.initial_seed()).get_state().numpy())
        moved = [name for name in before if after[name] != before[name]]
        return {name: (None if name in self._seeded else before[name], after[name]) for name in moved}


def repeatable(draws: dict[str, tuple[bytes | None, bytes]]) -> list[str]:
    """The generators from which this process would have made the same draws."""
    now = states() if draws else {}
    return [name for name, (before, _) in draws.items() if name in now and before in (None, now[name])]


def follow(draws: dict[str, tuple[bytes | None, bytes]]) -> None:
    for name in repeatable(draws):
        restore(name, draws[name][1])
