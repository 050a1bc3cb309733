"""Progress bars for conversions and transfers."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from typing import Callable, Iterator

from lightcoco._base.errors import printable

Advance = Callable[[int], object]  # takes the bytes that have been done since the last call

_PERCENT_ONLY = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def unreported(done: int) -> None:
    """The `Advance` of work that has no bar."""


@contextmanager
def progress(label: str, total: int | None, shows_bytes: bool = True) -> Iterator[Advance]:
    """A bar, if standard error is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield unreported
        return
    from tqdm import tqdm

    layout = None if shows_bytes else _PERCENT_ONLY
    with tqdm(desc=printable(label), total=total, unit="B", unit_scale=True, bar_format=layout, leave=False) as bar:
        yield bar.update
