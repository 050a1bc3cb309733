"""Plain JSON for code that reads nothing else, from whatever lightcoco opens."""

from __future__ import annotations

import os
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Iterator

from lightcoco._base.paths import PathLike
from lightcoco._open import export


@contextmanager
def plain_json(path: PathLike) -> Iterator[str]:
    """The file itself, or a temporary export if `path` is a store, is compressed, or is elsewhere."""
    if _is_plain(path):
        yield os.fspath(path)
        return
    with TemporaryDirectory(prefix="lightcoco-") as folder:
        export(path, exported := os.path.join(folder, "exported.json"))
        yield exported


def _is_plain(path: PathLike) -> bool:
    if not os.path.isfile(path):
        return os.path.exists(path) and not os.path.isdir(path)  # a pipe can be read only once
    with open(path, "rb") as file:
        return file.read(16).lstrip()[:1] in (b"{", b"[", b"")
