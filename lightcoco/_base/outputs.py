"""Writing a command's outputs so that a failure changes none of them."""

from __future__ import annotations

import os
import shutil
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Iterator

from lightcoco._base import files
from lightcoco._base.access import Access
from lightcoco._base.errors import LightCocoError, OutputError
from lightcoco._base.paths import STANDARD_STREAM, STORE_SUFFIX, PathLike
from lightcoco._base.scratch import scratch_in


def checked_output(output: PathLike, suffixes: tuple[str, ...] = ()) -> Path:
    """Refuse a name that cannot be written, before any work is done. Without `suffixes`, any file will do."""
    path = Path(output)
    if output == STANDARD_STREAM and (not suffixes or ".json" in suffixes):
        return path
    if str(path) == STANDARD_STREAM:  # `./-` is a file, but Path drops the dot
        path = path.absolute()
    if suffixes and path.suffix.lower() not in suffixes:
        raise LightCocoError(f"{path}: the suffix chooses what is written. End the name in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise LightCocoError(f"{path}: name a file in a folder that exists: {path.parent} does not exist.")
    if path.is_dir() and not (suffixes and path.suffix.lower() == STORE_SUFFIX):
        raise LightCocoError(f"{path}: name a file: this is a folder.")
    return path


class Outputs(ExitStack):
    """Files that are written out of sight, and renamed into place once the block has ended without an error.

    `access` is that of the inputs.
    """

    def __init__(self, access: Access) -> None:
        super().__init__()
        self.access = access
        self._renames: list[tuple[Path, Path]] = []

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """A link keeps pointing at the file, and a file that is replaced keeps its permissions, within `access`."""
        with naming(path):
            if str(path) == STANDARD_STREAM:
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
            elif path.exists() and not path.is_file():  # such as a pipe, which a rename would replace
                with open(path, "wb") as file:
                    yield file
            else:
                target = Path(os.path.realpath(path))
                partial = self.enter_context(scratch_in(target.parent)) / "partial"
                with open(partial, "wb") as file:
                    _inherit_permissions(target, partial)
                    self.access.limit(partial)
                    yield file
                files.sync(partial)
                self._renames.append((partial, target))

    def __exit__(self, *error: Any) -> Any:
        if error[0] is None:
            self.callback(self._commit)  # the last callback runs first, while the scratch folders are still there
        return super().__exit__(*error)

    def _commit(self) -> None:
        for partial, target in self._renames:
            with naming(target):
                files.move(partial, target)
        for folder in {target.parent for _, target in self._renames}:
            with suppress(PermissionError):  # a folder may be writable but not readable
                files.sync(folder)


@contextmanager
def replacing(path: Path, access: Access) -> Iterator[BinaryIO]:
    """One output: readers see the old file or the whole new one."""
    with Outputs(access) as outputs, outputs.open(path) as file:
        yield file


def _inherit_permissions(old: Path, new: Path) -> None:
    with suppress(OSError):  # there is no old file, or its group is not ours to give
        os.chown(new, -1, old.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which output a failure to write concerns."""
    try:
        yield
    except (BrokenPipeError, OutputError):
        raise
    except OSError as error:
        # An error about another file comes from the caller's own work, such as a user's function.
        if error.errno is None or (error.filename is not None and ".staging-" not in os.fsdecode(error.filename)):
            raise
        raise OutputError(error.errno, os.strerror(error.errno), str(path)) from None
