"""Names of files and folders, and the cache directory."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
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


def make_cache(kind: str = "") -> Path:
    """The cache directory or one of its folders, made if need be. The default directory is its owner's alone."""
    (folder := user_cache()).mkdir(parents=True, exist_ok=True)
    if not os.environ.get("LIGHTCOCO_CACHE"):
        with suppress(OSError):
            folder.chmod(0o700)
    with suppress(FileExistsError):
        is_private = kind == unasked_folder().name
        (folder / kind).mkdir(0o700 if is_private else 0o777)
        # In a cache directory that users share, the first one's umask would lock the others out.
        if not is_private and folder.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            with suppress(OSError):  # some file systems have no permissions
                shutil.copymode(folder, folder / kind)
    return folder / kind


def is_in_cache(path: Path) -> bool:
    """`LIGHTCOCO_CACHE` may hold the user's own files too, outside these folders."""
    cache = user_cache()
    return is_unasked(path) or any(_is_below(path, cache / kind) for kind in (STORES, DOWNLOADS, DERIVED))


def unasked_folder() -> Path:
    """Where the stores lie that nobody asked for. Each can be made again from its source, so none is precious."""
    return user_cache() / f"unasked-{os.geteuid()}"


def is_unasked(path: Path) -> bool:
    return _is_below(path, unasked_folder())


def _is_below(path: Path, folder: Path) -> bool:
    return str(path).startswith(os.path.join(folder, ""))


def cache_entry(kind: str, label: str, identity: str, suffix: str = "") -> Path:
    """The folder for a copy."""
    label = re.sub(r"[^\w.-]", "_", label, flags=re.ASCII).lstrip(".")[:100]
    return usable_entry(user_cache() / kind / f"{label}-{identity_digest(identity)}{suffix}")


def identity_digest(identity: str) -> str:
    """An identity may hold a secret, which a cryptographic digest does not give away."""
    return hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]


def usable_entry(entry: Path) -> Path:
    """In a cache directory that several users share, another's private entry is passed over."""
    is_closed = os.path.exists(entry) and not os.access(entry, os.R_OK | os.X_OK)
    return own_entry(entry) if is_closed else entry


def own_entry(entry: Path) -> Path:
    """This user's place for an entry whose usual name another user has taken."""
    return entry.with_name(f"{os.geteuid()}-{entry.name}")


def keeps_stores_in_cache() -> bool:
    choice = os.environ.get("LIGHTCOCO_STORES") or "beside"
    if choice not in ("beside", "cache"):
        raise LightCocoError(f'LIGHTCOCO_STORES is {choice!r}. Set it to "cache" or "beside", or unset it.')
    return choice == "cache"


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, or in its nearest parent if it does not exist."""
    while not os.path.exists(folder):
        folder = folder.parent
    # Root may write anywhere, but a folder without write bits was made read-only on purpose.
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
