"""What became of a build, as every rank learns it."""

from __future__ import annotations

import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

from lightcoco._share.privacy import unpickle

RESULT = "result"
_OUTCOME = "outcome"


class Outcome(NamedTuple):
    """With neither a reason nor an error, the result is beside it."""

    reason: str | None = None  # why the call must run in place
    error: bytes | None = None  # a pickled exception
    traceback: str = ""
    draws: dict[str, Any] = {}  # noqa: RUF012
    remarks: tuple[str, ...] = ()
    copied: int = 0  # bytes of the result that each rank unpickles
    stamps: dict[tuple[str, str], Any] = {}  # of what the builder read, as it left them  # noqa: RUF012

    def write(self, folder: Path) -> None:
        partial = folder / f"{_OUTCOME}.{os.getpid()}"
        partial.write_bytes(pickle.dumps(self))
        partial.replace(folder / _OUTCOME)


def read(folder: Path) -> Outcome | None:
    path = folder / _OUTCOME
    return unpickle(path) if path.exists() else None
