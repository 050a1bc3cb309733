"""Letting detectron2's evaluators read whatever name lightcoco reads: a store, an archive or a URL."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any

from detectron2.utils.file_io import PathHandler, PathManager

from lightcoco._base.paths import PathLike
from lightcoco._places.opening import local_name
from lightcoco._serve.coco.serving import serve_to_evaluators


def offer_to_evaluators(file: PathLike) -> None:
    name = os.fspath(file)
    serve_to_evaluators(name)
    if name.startswith(("http://", "https://")) and find_spec("fsspec") and find_spec("aiohttp"):
        PathManager.register_handler(_Handler(name), allow_override=True)


class _Handler(PathHandler):
    """detectron2's own handler keeps a download for ever, logs its signature, and knows no stores.

    Loaders and evaluators all ask PathManager for the file, so they see one copy.
    """

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url

    def _get_supported_prefixes(self) -> list[str]:
        return [self._url]

    def _get_local_path(self, path: str, **options: Any) -> str:
        serve_to_evaluators(local := local_name(path))
        return local

    def _open(self, path: str, mode: str = "r", **options: Any) -> Any:
        return open(self._get_local_path(path), mode)
