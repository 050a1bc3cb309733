"""Everything that will break or silently harm training, in one report."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Iterable, NamedTuple

import numpy as np

from lightcoco._base import log
from lightcoco._base.findings import Finding
from lightcoco._base.paths import PathLike
from lightcoco._places.opening import open_store
from lightcoco._store.block import Record
from lightcoco._store.hazards import find_hazards
from lightcoco._store.reader import Store
from lightcoco._tools.reading import parsed, refuse_items, require_pictures, require_root
from lightcoco._tools.validate.conventions import check_conventions
from lightcoco._tools.validate.faults import ERRORS, WARNINGS, Faults, Found, known_kinds
from lightcoco._tools.validate.indexed import check_index
from lightcoco._tools.validate.parsed import RecordChecks
from lightcoco._tools.values import image_file, side_length

_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_THREADS = 8  # on a network disk, the time goes into waiting


def validate(
    path: PathLike, *, images: PathLike | None = None, voc_size: int | None = None, ignore: Iterable[str] = ()
) -> dict[str, Any]:
    """Check a dataset, and return what `lightcoco validate --json` prints. Findings are reported, not raised.

    Args:
        path: A store or an annotation file.
        images: The folder that file names are relative to. If given, each file's presence and size are checked.
        voc_size: The config's VOC_SIZE, which words must be padded with. By default, the code that most are.
        ignore: Kinds of finding to leave out of the report.
    """
    if images is not None:
        require_root(images)
    store = open_store(path)
    if store.is_items:
        log.warn(f"{store.path} has one record for each item, so only its JSON is checked.")
    findings = {} if store.is_items else examine(store, images, voc_size, ignore).findings
    entries = [
        {"kind": kind, "level": level, "count": each.count, "examples": each.examples, "message": each.message}
        for level, kinds in (("error", ERRORS), ("warning", WARNINGS))
        for kind in kinds
        if (each := findings.get(kind))
    ]
    errors = len(findings.keys() & ERRORS)
    return {"store": str(store.path), "errors": errors, "warnings": len(entries) - errors, "findings": entries}


class Examination(NamedTuple):
    findings: dict[str, Finding]  # by kind, without those that are ignored
    faults: dict[str, Faults]  # by kind, the records that have it; empty for repeated ids and for `id-types-differ`
    usual: RecordChecks


def examine(
    store: Store, images: PathLike | None = None, voc_size: int | None = None, ignore: Iterable[str] = ()
) -> Examination:
    refuse_items(store, "check the records")
    if images is not None:
        require_pictures(store, "check image files")
    ignored = known_kinds(ignore)
    faults: Found = defaultdict(Faults)
    check_index(store, faults)
    checks = RecordChecks(store, voc_size, faults)
    checks.run()
    check_conventions(store, faults)
    if images is not None:
        _check_files(store, images, faults)
    # Where the converter's finding has a kind that was checked here, this check is the finer one.
    counted: dict[str, Finding | Faults] = {**{hazard.kind: hazard for hazard in find_hazards(store)}, **faults}
    findings = {
        kind: Finding(kind, each.count, each.examples, message)
        for kind, message in {**ERRORS, **WARNINGS}.items()
        if (each := counted.get(kind)) and kind not in ignored
    }
    return Examination(findings, faults, checks)


def _check_files(store: Store, root: PathLike, found: Found) -> None:
    with ThreadPoolExecutor(_THREADS) as threads, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's, about large images and odd EXIF
        for block in store.scan():
            for rows, images in parsed(block, "images", np.flatnonzero(block.is_image())):
                for row, image, fault in zip(rows, images, threads.map(partial(_file_fault, root), images)):
                    if fault:
                        field = "file_name" if "file_name" in image else "coco_url"
                        found[fault[0]].note("images", int(block.records["position"][row]), image, field, fault[1])


def _file_fault(root: PathLike, image: Record) -> tuple[str, str] | None:
    """A kind and a remark. Only the header is read."""
    from PIL import Image

    path = image_file(root, image)
    if path is None:
        return None
    if not os.path.isfile(path):
        return "missing-file", ""
    try:
        with Image.open(path) as picture:
            # To look for EXIF that a PNG's header lacks, Pillow would decode all of it.
            turned = "exif" in picture.info and picture.getexif().get(_ORIENTATION) in _QUARTER_TURNS
            width, height = picture.size[::-1] if turned else picture.size
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return "unreadable-file", getattr(error, "strerror", None) or type(error).__name__
    if (side_length(image.get("width", width)), side_length(image.get("height", height))) != (width, height):
        return "file-size-differs", f"the file is {width} wide and {height} high"
    return None
