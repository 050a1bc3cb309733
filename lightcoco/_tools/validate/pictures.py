"""The image files that records name."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Iterator

from lightcoco._base.errors import LightCocoError
from lightcoco._base.extras import require
from lightcoco._base.findings import Tally
from lightcoco._base.paths import PathLike
from lightcoco._store.block import Record
from lightcoco._store.reader import Store
from lightcoco._tools.validate.encodings import side_length
from lightcoco._tools.validate.faults import Found

_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_THREADS = 8  # on a network disk, the time goes into waiting
_BATCH = 1024


def require_root(root: PathLike) -> None:
    require("PIL", "plot")
    if not os.path.isdir(root):
        raise LightCocoError(f"{root}: no such folder. Name the folder that the file names are relative to.")


def image_file(root: PathLike, image: Record) -> str | None:
    if isinstance(image.get("file_name"), str):
        return os.path.join(root, image["file_name"])
    if isinstance(image.get("coco_url"), str):  # LVIS
        return os.path.join(root, *image["coco_url"].split("/")[-2:])
    return None


def check_files(store: Store, root: PathLike) -> Iterator[Found]:
    tallies: dict[str, Tally] = defaultdict(Tally)
    with ThreadPoolExecutor(_THREADS) as threads, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's, about large images and odd EXIF
        for block in store.scan():
            rows = block.is_image().nonzero()[0].tolist()
            for batch in (rows[low : low + _BATCH] for low in range(0, len(rows), _BATCH)):
                images = list(map(block.image, batch))
                for row, image, fault in zip(batch, images, threads.map(partial(_fault, root), images)):
                    if fault:
                        field = "file_name" if "file_name" in image else "coco_url"
                        tallies[fault[0]].note("images", int(block.records["position"][row]), image, field, fault[1])
    yield from tallies.items()


def _fault(root: PathLike, image: Record) -> tuple[str, str] | None:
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
