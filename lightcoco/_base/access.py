"""Keeping what is made from a file no more readable than that file."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Iterable, NamedTuple

from lightcoco._base.paths import PathLike


class Access(NamedTuple):
    """Who besides the owner may read: everyone, one group, or nobody. `a & b` is who may read both."""

    is_public: bool
    group: int | None = None

    @classmethod
    def of(cls, paths: Iterable[PathLike]) -> Access:
        """Who may read all these files, and enter all these folders."""
        access = PUBLIC
        for path in paths:
            status = os.stat(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            group, others = (stat.S_IXGRP, stat.S_IXOTH) if is_folder else (stat.S_IRGRP, stat.S_IROTH)
            if not (status.st_mode & group and status.st_mode & others):
                access &= cls(False, status.st_gid) if status.st_mode & group and not _has_acl(path) else PRIVATE
        return access

    @classmethod
    def of_way_to(cls, paths: Iterable[PathLike]) -> Access:
        """Who may enter all the folders above these. It limits copies whose place the user did not choose."""
        return cls.of({folder for path in paths for folder in Path(path).resolve().parents})

    def __and__(self, other: Access) -> Access:
        if self.is_public or other.is_public:
            return other if self.is_public else self
        return self if self == other else PRIVATE

    def limit(self, path: Path) -> None:
        """Take away the permissions of those who may not read. None is ever added, so the umask still counts.

        Where one group may read, the file is given to that group.
        """
        if self.is_public:
            return
        if self.group not in (None, path.stat().st_gid):
            with suppress(OSError):  # the group may not be ours to give
                shutil.chown(path, group=self.group)
        status = path.stat()
        forbidden = stat.S_IRWXO if status.st_gid == self.group else stat.S_IRWXO | stat.S_IRWXG
        if status.st_mode & forbidden:
            with suppress(OSError):  # some file systems have no permissions
                path.chmod(stat.S_IMODE(status.st_mode) & ~forbidden)


PUBLIC, PRIVATE = Access(True), Access(False)


def _has_acl(path: PathLike) -> bool:
    """With an access control list, the group's bits are a mask, and do not say that the group may read."""
    with suppress(OSError, AttributeError):  # only Linux has the function
        return "system.posix_acl_access" in os.listxattr(path)
    return False
