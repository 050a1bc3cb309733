"""An annotation file: plain, compressed or in a zip; how to read it, and how to tell that it has changed."""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import shutil
import sys
import time
import uuid
import zipfile
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Callable, Iterator

import xxhash
import zstandard

from lightcoco._base import files
from lightcoco._base.errors import SourceError, StoreError, shown
from lightcoco._base.findings import Finding
from lightcoco._base.log import MIB
from lightcoco._base.paths import PathLike, absolute
from lightcoco._convert import limits, shapes
from lightcoco._convert.job import Job
from lightcoco._convert.scan.walk import Document, scan_document
from lightcoco._store.manifest import Origin
from lightcoco._store.reader import Store

MEMBER_SEPARATOR = "::"
SOURCE_SUFFIXES = (".json", ".json.gz", ".json.zst")  # what a folder is searched for
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
# A zstd frame, or any of the 16 kinds of skippable frame, with which pzstd begins.
_ZSTD = (b"\x28\xb5\x2f\xfd", *(bytes([0x50 + kind]) + b"\x2a\x4d\x18" for kind in range(16)))
_ZSTD_STEP_BYTES = 2048  # they unpack to at most 64 MiB
_SEGMENT_BYTES = 64 * MIB
_SPACE_PER_BYTE = 2.6  # the runs and the shards exist together


class Source:
    def __init__(self, name: PathLike, called: str = "") -> None:
        """A temporary file or a download is `called` by what it stands for, in messages and in the manifest."""
        path, separator, member = os.fspath(name).partition(MEMBER_SEPARATOR)
        if not separator or os.path.exists(name):
            path, member = os.fspath(name), ""
        self.path, self.member, self.name, self._called = absolute(path), member, called or os.fspath(name), called
        sys.audit("lightcoco.source", self.path)  # for `share`: a file whose store is current is never opened

    @property
    def absolute_name(self) -> str:
        return self._called or self.path_and_member

    @property
    def path_and_member(self) -> str:
        return f"{self.path}{MEMBER_SEPARATOR}{self.member}" if self.member else str(self.path)

    @property
    def stem(self) -> str:
        """What its store is named after."""
        name = f"{self.path.stem}.{self.member.replace('/', '.')}" if self.member else self.path.name
        return re.sub(r"(\.json)?(\.gz|\.zst)?$", "", name, flags=re.IGNORECASE)

    def require(self) -> None:
        if self.path.is_dir():
            raise SourceError(f"{self.name}: this is a folder. Name a JSON file, or pass --combine to join all in it.")
        if not self.path.is_file():
            problem = "this is not a regular file. Save it to disk first" if self.path.exists() else "no such file"
            problem += f" (the link leads to {self.target()})" if self.target() and not self.path.exists() else ""
            raise SourceError(f"{self.name}: {problem}.")

    def files(self) -> list[str]:
        return [str(self.path)]

    def target(self) -> str | None:
        """Where the source leads, if it is a link."""
        return os.path.realpath(self.path) if self.path.is_symlink() else None

    def size(self) -> int:
        return self.path.stat().st_size

    def stamp(self) -> str:
        """A cheap sign of the content: while it stays equal, so does the content.

        It covers the time of the last change, which cannot be set back. A second write within the same tick of the
        clock would leave that time as it is, so this first waits for the tick to pass.
        """
        stamp = files.stamp_of(map(os.stat, self.files()), self.member)
        changed = max(os.stat(file).st_ctime_ns for file in self.files())
        tick = 0.02 if changed % 10**9 else 2.0  # some file systems count whole seconds, or pairs of them
        if -tick < (age := time.time() - changed / 1e9) < tick:
            time.sleep(tick - age)
        return stamp

    def origin(self, named: bool) -> Origin:
        return Origin(self.absolute_name, self.size(), self.stamp(), self.target(), None, named)

    @contextmanager
    def unchanged(self, origin: Origin) -> Iterator[None]:
        """A file that changes under its reader may fail in any way, or in none. Either way, name the true cause."""
        try:
            yield
        except Exception:
            self._refuse_change(origin)
            raise
        self._refuse_change(origin)

    def _refuse_change(self, origin: Origin) -> None:
        with suppress(FileNotFoundError):
            if self.stamp() == origin.stamp:
                return
        raise SourceError(f"{self.name}: it changed while it was read. Convert it once it is complete.") from None

    def start_checksum(self, executor: Executor) -> Callable[[], str]:
        """Submit the hashing, and return a function that waits for the checksum."""
        starts = range(0, self.size(), _SEGMENT_BYTES)
        parts = [executor.submit(files.checksum, self.path, at, _SEGMENT_BYTES) for at in starts]
        return joined_checksum(self.member, parts)

    def prepare(self, scratch: Path) -> int:
        """Make the JSON readable by workers, check that there is room for the rest, and return the JSON's size."""
        require_space(scratch, self.size())
        self._plain = self.path
        if not self.is_plain():
            self._plain = scratch / f"{uuid.uuid4().hex}.json"
            with open(self._plain, "wb") as file:
                file.writelines(self._unpacked())
            require_space(scratch, self._plain.stat().st_size)
        return self._plain.stat().st_size

    def scan(self, job: Job) -> tuple[Document, list[Finding]]:
        """The first pass, and what it has to warn about."""
        return scan_document(self._plain, self.name, job), []

    def check(self, store: Store) -> None:
        """Refuse a store before it is published. Whatever one file holds is kept."""

    def is_misread(self, store: Store) -> bool:
        """Whether an earlier release took this file for what it is not."""
        return shapes.is_misread(store, self.name)

    def is_plain(self) -> bool:
        """Whether workers can read the file where it is."""
        with open(self.path, "rb") as file:
            head = file.read(4)
        return not self.member and not head.startswith((_GZIP, _ZIP, *_ZSTD)) and _is_utf8(head)

    def read_whole(self) -> bytes:
        text = bytearray()
        for piece in self._unpacked():
            text += piece
            if len(text) > limits.RECORD_BYTES:
                raise SourceError(
                    f"{self.name}: this is past the limit of 64 MiB for a file of one image, or for a small compressed "
                    "one. Split or unpack it."
                )
        return bytes(text)

    def _unpacked(self) -> Iterator[bytes]:
        """The JSON as UTF-8."""
        try:
            with ExitStack() as stack:
                stream = self._open(stack)
                if _is_utf8(head := stream.peek(4)[:4]):
                    yield from iter(lambda: stream.read(MIB // 16), b"")
                else:
                    text = io.TextIOWrapper(stream, json.detect_encoding(head), newline="")
                    yield from iter(lambda: text.read(MIB // 16).encode(), b"")
        except (SourceError, MemoryError):
            raise
        except Exception as error:  # each decompressor has exceptions of its own
            if getattr(error, "errno", None):  # the disk's fault; a decompressor's OSError has no number
                raise
            raise SourceError(f"{self.name}: not readable as JSON ({error}). Download or write it again.") from None

    def _open(self, stack: ExitStack) -> Any:
        stream: Any = stack.enter_context(open(self.path, "rb"))  # noqa: SIM115
        if self.member or stream.peek(4).startswith(_ZIP):
            stream = self._open_member(stream, stack)
        if stream.peek(4).startswith(_ZSTD):
            return io.BufferedReader(_ZstdReader(stream))
        return stack.enter_context(gzip.GzipFile(fileobj=stream)) if stream.peek(2).startswith(_GZIP) else stream

    def _open_member(self, stream: BinaryIO, stack: ExitStack) -> Any:
        try:
            archive = stack.enter_context(zipfile.ZipFile(stream))
            if self.member in archive.namelist():
                return stack.enter_context(archive.open(self.member))
        except RuntimeError as error:  # a password, or a method such as Deflate64, which Windows uses for large files
            raise SourceError(
                f"{self.name}: Python cannot unpack this zip ({error}). Unpack it with unzip or 7z first."
            ) from None
        members = [name for name in archive.namelist() if name.lower().endswith(".json")]
        raise SourceError(
            f"{self.name}: name a member of the zip, as in {self.path.name}{MEMBER_SEPARATOR}MEMBER. "
            f"Its JSON members are {shown(members)}."
        )


class _ZstdReader(io.RawIOBase):
    """zstandard's own reader does not notice a file that is cut short, and Arrow's refuses windows past 128 MiB."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._unpacked = stream, io.BytesIO()
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=1 << zstandard.WINDOWLOG_MAX)
        self._frame = self._decompressor.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._unpacked.readinto(buffer)):
            packed = self._frame.unused_data or self._stream.read(_ZSTD_STEP_BYTES)
            if not packed:
                if not self._frame.eof:
                    raise EOFError("the file ends inside a zstd frame")
                break
            if self._frame.eof:
                self._frame = self._decompressor.decompressobj()
            self._unpacked = io.BytesIO(self._frame.decompress(packed))
        return size


def require_space(folder: Path, json_size: int) -> None:
    needed, (total, _, free) = int(json_size * _SPACE_PER_BYTE), shutil.disk_usage(folder)
    if total and free < needed:  # CIFS and FUSE mounts may report no size at all
        raise StoreError(
            f"{folder.parent}: converting needs {needed / 1e6:,.0f} MB here, and {free / 1e6:,.0f} MB are free. "
            "Free some space, or choose another disk with -o."
        )


def joined_checksum(prefix: str, parts: list[Future[str]]) -> Callable[[], str]:
    return lambda: xxhash.xxh3_128_hexdigest("".join([prefix, *(part.result() for part in parts)]).encode())


def _is_utf8(head: bytes) -> bool:
    return json.detect_encoding(head).startswith("utf-8")
