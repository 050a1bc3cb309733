"""The global random generators of Python, numpy and torch."""

from __future__ import annotations

import pickle
import random
import sys
from typing import Any

import numpy as np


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


def since(before: dict[str, bytes]) -> dict[str, tuple[bytes, bytes]]:
    after = states()
    if "torch" in after and "torch" not in before:  # the builder imported it
        torch = sys.modules["torch"]
        before = {
            **before,
            "torch": pickle.dumps(torch.Generator().manual_seed(torch.initial_seed()).get_state().numpy()),
        }
    return {name: (state, after[name]) for name, state in before.items() if after[name] != state}


def follow(draws: dict[str, tuple[bytes, bytes]]) -> None:
    """Where this process stands as the builder stood, it would have made the same draws: go on from after them."""
    now = states() if draws else {}
    for name, (before, after) in draws.items():
        if now.get(name) == before:
            restore(name, after)
