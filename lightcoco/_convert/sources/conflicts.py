"""What shows that the files given to `--combine` are not parts of one dataset."""

from __future__ import annotations

import re
from typing import Any, Container, Iterator

import numpy as np

from lightcoco._base.errors import SourceError, shown
from lightcoco._convert.sources.members import FIELDS, TRACKS, VIDEOS, parts_of
from lightcoco._store import traits
from lightcoco._store.reader import Store, usable_categories

VOC_SIZES = (37, 96)  # of the two alphabets that public scene-text files use

# For each top-level list, the keys in which entries with one id must agree. None stands for all.
_DEFINING = {"categories": ("name", "keypoints", "isthing"), "videos": None, "tracks": None}


def without_known_entries(file: str, members: dict[str, Any], known: dict[Any, Any]) -> dict[str, Any]:
    """A file's top-level values, less the entries whose id an earlier file has listed. `known` gathers those."""
    members = dict(members)
    for key, defining in _DEFINING.items():
        listed = usable_categories(members.get(key))
        repeats = {index for index, entry in listed.items() if (key, entry["id"]) in known}
        for entry in listed.values():
            earlier = known.setdefault((key, entry["id"]), entry)
            for name in defining or {**entry, **earlier}:
                if entry.get(name) is not earlier.get(name) and entry.get(name) != earlier.get(name):
                    raise SourceError(
                        f"{file}: in {key}, id {shown(entry['id'])} has the {name} {shown(entry.get(name))} here and "
                        f"{shown(earlier.get(name))} earlier. Use `lightcoco merge`, which gives out new ids."
                    )
        if repeats:
            members[key] = [entry for index, entry in enumerate(members[key]) if index not in repeats]
    return members


def refuse_shared_image_ids(name: str, store: Store, is_renumbered: bool) -> None:
    """Parts may repeat an image. But if they repeat annotation ids too, they were numbered apart or they overlap."""
    for block in store.scan() if store.may_have(traits.REPEATED_IMAGE) else ():
        for row in np.flatnonzero(traits.REPEATED_IMAGE(block)).tolist():
            first, second = block.image(row), block.image(row + 1)
            if first != second:
                raise SourceError(
                    f"{name}: id {shown(first['id'])} names two images, {shown(first.get('file_name'))} and "
                    f"{shown(second.get('file_name'))}. Use `lightcoco merge`, which renumbers them."
                )
            if is_renumbered:
                raise SourceError(
                    f"{name}: the image with id {shown(first['id'])} is listed twice, and annotation ids repeat too, "
                    "so its labels may be copies. Use `lightcoco merge`, with --prefix or --same-images."
                )


def refuse_references(name: str, store: Store) -> None:
    """For files that were numbered apart. Nothing tells whose track 1 or annotation 1 a record means."""
    present = {*store.annotations.fields, *store.images.fields}
    if any(len(parts_of(annotation)) > 1 for annotation in _annotations_if(store, "attributes")):
        present.add("track_id")
    others = [key for key in store.member_keys if key not in store.tables]
    for field in (field for key in (*TRACKS, *VIDEOS, "annotations") for field in FIELDS[key]):
        lists = others if field in FIELDS["annotations"] else ()
        if field in present or any(re.search(f'"{field}"'.encode(), store.member_text(key)) for key in lists):
            raise SourceError(
                f"{name}: the files repeat annotation ids, so one {field} may mean different things in them too. "
                "Use `lightcoco merge`, which keeps them apart."
            )


def _annotations_if(store: Store, field: str) -> Iterator[dict[str, Any]]:
    """All annotations, if any has this field."""
    blocks = store.scan() if field in store.annotations.fields else ()
    return (each for block in blocks for row in range(block.records.count) for each in block.annotations_of(row))


def refuse_shared_file_names(name: str, store: Store) -> None:
    """One file has one size."""
    pieces = [np.empty((0, 3), np.int64)]
    for block in store.scan():
        (rows,) = np.nonzero(block.is_image() & ~traits.IMAGE_WITHOUT_FILE_NAME(block) & (block.records["width"] > 0))
        names = np.fromiter((hash(block.image(row)["file_name"]) for row in rows.tolist()), np.int64)
        sizes = block.records["width"][rows].astype(np.int64) << 32 | block.records["height"][rows]
        pieces.append(np.stack([names, sizes, block.records.start + rows], axis=1))
    images = np.concatenate(pieces)
    names, sizes, rows = images[np.argsort(images[:, 0])].T
    for clash in rows[1:][(names[1:] == names[:-1]) & (sizes[1:] != sizes[:-1])].tolist():
        block, row = store.locate(clash)
        raise SourceError(
            f"{name}: {shown(block.image(row)['file_name'])} is listed at two sizes, so it names two pictures. "
            "Use `lightcoco merge` with a --prefix for each input."
        )


def refuse_mixed_alphabets(name: str, store: Store) -> None:
    if {word_padding(each.get("rec"), VOC_SIZES) for each in _annotations_if(store, "rec")} >= set(VOC_SIZES):
        raise SourceError(
            f"{name}: some words are padded with 37 and others with 96, so their codes mean different characters. "
            "Combine the files of one alphabet."
        )


def word_padding(rec: Any, candidates: Container[int]) -> int | None:
    """The candidate that pads a word, if one does. No character has a greater code than the padding."""
    if type(rec) is not list or len(rec) < 2 or type(rec[-1]) is not int or rec[-1] not in candidates:
        return None
    try:
        return rec[-1] if rec[-1] == rec[-2] == max(rec) else None
    except TypeError:
        return None
