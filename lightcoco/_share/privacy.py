"""Results hold pickles, and whoever can write a pickle can run code. So their folders are the user's alone."""

from __future__ import annotations

import os
import pickle
import stat
from pathlib import Path
from typing import Any, BinaryIO

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import user_cache


def check_private(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise LightCocoError(
            f"{folder} must be a folder that you own and that nobody else may use (mode 700), since lightcoco.share "
            "keeps pickles in it. Remove it, or set LIGHTCOCO_CACHE to another folder"
        )


def open_own(path: Path) -> BinaryIO:
    """Whoever can write to the cache directory could swap a folder after it was checked, but not forge an owner."""
    check_private(path.parent)
    file = open(path, "rb")  # noqa: SIM115
    if os.fstat(file.fileno()).st_uid != os.geteuid():
        file.close()
        raise LightCocoError(f"{path} belongs to another user, so lightcoco.share will not unpickle it. Remove it")
    return file


def unpickle(path: Path) -> Any:
    with open_own(path) as file:
        return pickle.load(file)


def private_folder(*names: str) -> Path:
    """A folder under the cache directory, made if need be."""
    folder = user_cache()
    folder.mkdir(parents=True, exist_ok=True)
    for name in (f"share-{os.geteuid()}", *names):
        folder = folder / name
        folder.mkdir(mode=0o700, exist_ok=True)
        check_private(folder)
    return folder
