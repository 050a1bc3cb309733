"""Names of files and folders, and the cache directory."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Union

import platformdirs

from lightcoco._base.errors import LightCocoError

PathLike = Union[str, "os.PathLike[str]"]

STORE_SUFFIX = ".lightcoco"
STANDARD_STREAM = "-"

STORES, DOWNLOADS, DERIVED = "stores", "downloads", "derived"  # folders of the cache directory
ORIGIN_NOTE = ".origin.json"  # in a folder there, says what it is a copy of


def absolute(path: PathLike) -> Path:
    """Links stay as they are, unless a `..` follows: dropping that as text would name another file."""
    return Path(path).resolve() if ".." in Path(path).parts else Path(path).absolute()


def user_cache() -> Path:
    return Path(os.environ.get("LIGHTCOCO_CACHE") or platformdirs.user_cache_dir("lightcoco")).absolute()


def make_cache() -> Path:
    """The cache directory, made if need be. The default one is its owner's alone."""
    folder = user_cache()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.environ.get("LIGHTCOCO_CACHE"):
        with suppress(OSError):
            folder.chmod(0o700)
    return folder


def unasked_stores() -> Path:
    """Where the stores lie that nobody asked for. Each can be made again from its source, so it may go at any time."""
    return user_cache() / f"unasked-{os.geteuid()}"


def cache_entry(kind: str, label: str, identity: str, suffix: str = "") -> Path:
    """The folder for a copy. `identity` may hold a secret, which a cryptographic digest does not give away."""
    label = re.sub(r"[^\w.-]", "_", label, flags=re.ASCII).lstrip(".")[:100]
    return user_cache() / kind / f"{label}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]}{suffix}"


def keeps_stores_in_cache() -> bool:
    choice = os.environ.get("LIGHTCOCO_STORES") or "beside"
    if choice not in ("beside", "cache"):
        raise LightCocoError(f'LIGHTCOCO_STORES is {choice!r}. Set it to "cache" or "beside", or unset it.')
    return choice == "cache"


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, or in its nearest parent if it does not exist."""
    while not folder.exists():
        folder = folder.parent
    # Root may write anywhere, but a folder without write bits was made read-only on purpose.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
