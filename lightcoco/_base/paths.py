"""Names of files and folders, and the cache directory."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import Union

import platformdirs

PathLike = Union[str, "os.PathLike[str]"]

STORE_SUFFIX = ".lightcoco"
STANDARD_STREAM = "-"


def absolute(path: PathLike) -> Path:
    """Links stay as they are, unless a `..` follows: dropping that as text would name another file."""
    return Path(path).resolve() if ".." in Path(path).parts else Path(path).absolute()


def user_cache() -> Path:
    return Path(os.environ.get("LIGHTCOCO_CACHE") or platformdirs.user_cache_dir("lightcoco")).absolute()


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, or in its nearest parent if it does not exist."""
    while not folder.exists():
        folder = folder.parent
    # Root may write anywhere, but a folder without write bits was made read-only on purpose.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
