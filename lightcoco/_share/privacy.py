"""Results hold pickles, and whoever can write a pickle can run code. So their folders are the user's alone."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import user_cache


def check_private(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise LightCocoError(
            f"{folder} must be a folder that you own and that nobody else may use (mode 700), since lightcoco.share "
            "keeps pickles in it. Remove it, or set LIGHTCOCO_CACHE to another folder"
        )


def private_folder(*names: str) -> Path:
    """A folder under the cache directory, made if need be."""
    folder = user_cache()
    folder.mkdir(parents=True, exist_ok=True)
    for name in (f"share-{os.geteuid()}", *names):
        folder = folder / name
        folder.mkdir(mode=0o700, exist_ok=True)
        check_private(folder)
    return folder
