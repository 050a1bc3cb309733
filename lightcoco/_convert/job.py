"""What every stage of one conversion shares."""

from __future__ import annotations

from concurrent.futures import Executor
from pathlib import Path
from typing import Callable, NamedTuple

from lightcoco._convert.limits import Sizes


class Job(NamedTuple):
    executor: Executor
    tasks_ahead: int  # how many chunks are parsed before the one in front of them is proved
    scratch: Path
    sizes: Sizes
    advance: Callable[[int], object]  # takes the bytes done; each of the two passes reports the source's size
