"""The two small JSON files that describe a store, and the names of everything in one."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Dict, Iterator, List, Literal, Optional, Tuple, TypeVar

import msgspec
import xxhash

from lightcoco._base import files
from lightcoco._base.errors import StoreError, shown
from lightcoco._base.findings import Finding

FORMAT = "lightcoco"
VERSION = 2  # the latest

MANIFEST = "manifest.json"
CONTENTS = "contents.json"
SKELETON = "skeleton.json"
GENERATION = re.compile(r"g-[0-9a-f]{24}")
_FILE = re.compile(r"(records|annotations)-\d{5,}\.arrow|skeleton\.json")

TABLES = ("images", "annotations")
FIELD_NAMES = 1000  # further keys are stored, but a table does not list them

T = TypeVar("T")


class File(msgspec.Struct):
    name: str
    size: int
    checksum: str

    @classmethod
    def at(cls, path: Path) -> File:
        return cls(path.name, path.stat().st_size, files.checksum(path))


class Shard(msgspec.Struct):
    """Two Arrow files whose record batches pair up into blocks."""

    records: File
    annotations: File
    record_counts: List[int]
    annotation_counts: List[int]
    first_keys: List[int]


class Member(msgspec.Struct):
    """A top-level key, and where its value lies in the skeleton."""

    key: str
    start: int
    end: int


class Table(msgspec.Struct):
    count: int
    fields: Dict[str, int]
    flags: int  # every bit that some row has
    in_file_order: bool


class Contents(msgspec.Struct, omit_defaults=True):
    """What a generation holds. It depends on the source and the options alone, not on who converted it."""

    version: int
    source_checksum: str
    compression: Literal["packed", "none", "zstd"]
    top_level: Literal["object", "list", "lines", "value"]
    members: List[Member]
    images: Optional[Table]
    annotations: Optional[Table]
    skeleton: File
    shards: List[Shard]
    # From version 2 on.
    keys: Tuple[str, ...] = ()  # that packed records name by their index here
    kind: Literal["coco", "videos", "items"] = "coco"
    images_key: str = "images"  # the top-level key whose array is the `images` table

    @property
    def owner_field(self) -> str:
        return "video_id" if self.kind == "videos" else "image_id"

    @property
    def compresses_images(self) -> bool:
        return self.kind == "items" and self.compression == "zstd"

    def files(self) -> Iterator[File]:
        yield self.skeleton
        for shard in self.shards:
            yield shard.records
            yield shard.annotations


class Origin(msgspec.Struct):
    """The source as it was when converted."""

    path: str
    size: int
    stamp: Optional[str]
    # Stores of lightcoco 0.1 lack the rest.
    target: Optional[str] = None  # where `path` led, if it was a link
    combined: Optional[List[str]] = None  # all that was named to combine
    named: Optional[bool] = None  # whether the user chose the store's name


class Manifest(msgspec.Struct):
    """The one file that a conversion replaces. It names the generation to read."""

    format: str
    version: int
    generation: str
    contents_checksum: str
    previous: Optional[str]  # what an earlier release kept for its running jobs. Those releases require the key
    source: Origin
    warnings: List[Finding]


def encode(value: msgspec.Struct) -> bytes:
    # The json module, unlike msgspec, writes and reads the lone surrogates that keys and paths may hold.
    return json.dumps(msgspec.to_builtins(value), indent=1).encode()


def generation_name(description: bytes) -> str:
    return f"g-{xxhash.xxh3_128_hexdigest(description)[:24]}"


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"{path}: damaged store: {cause}. Copy it again, or run `lightcoco convert --force` on its source."
    )


def is_store(path: Path) -> bool:
    """Whether the folder's manifest is lightcoco's, of any version."""
    try:
        return json.loads((path / MANIFEST).read_bytes())["format"] == FORMAT
    except (OSError, ValueError, LookupError, TypeError):
        return False


def read_manifest(store: Path) -> Manifest:
    path = store / MANIFEST
    try:
        manifest, _ = _read(path, Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise StoreError(f"{store}: not a store: it has no {MANIFEST}. Make one with `lightcoco convert`.") from None
    if manifest.format != FORMAT or not GENERATION.fullmatch(manifest.generation):
        raise damaged(path, f"{shown(manifest.generation)} is not a generation inside the store")
    return manifest


def read_contents(generation: Path) -> Contents:
    path = generation / CONTENTS
    try:
        contents, description = _read(path, Contents)
    except FileNotFoundError:
        raise StoreError(
            f"{generation}: this generation is gone. The store was deleted, copied in part, or converted again while "
            "no job used it. Open it again by its name, or run `lightcoco convert --force` on the source."
        ) from None
    for file in contents.files():
        if not _FILE.fullmatch(file.name):
            raise damaged(path, f"{shown(file.name)} is not a file inside the store")
    for shard in contents.shards:
        if not len(shard.record_counts) == len(shard.annotation_counts) == len(shard.first_keys):
            raise damaged(path, f"the block lists of {shard.records.name} differ in length")
    if generation_name(description) != generation.name:  # a changed key table would rename keys unnoticed
        raise damaged(path, "it does not match its checksum")
    return contents


def _read(path: Path, kind: type[T]) -> tuple[T, bytes]:
    try:
        fields: Any = json.loads(text := path.read_bytes())
        if fields["version"] > VERSION:
            raise StoreError(
                f"{path}: the store has format version {fields['version']}, and this lightcoco reads up to {VERSION}. "
                "Upgrade lightcoco."
            )
        return msgspec.convert(fields, kind), text
    except PermissionError as error:
        raise StoreError(f"{path}: {error.strerror}. Ask its owner to open the store with `chmod -R`.") from None
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        raise damaged(path, f"not a lightcoco description ({error})") from None
