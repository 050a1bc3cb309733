"""HTTP URLs in detectron2. Its own handler keeps a download for ever, logs its signature, and knows no stores."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, Callable

from detectron2.utils.file_io import PathHandler, PathManager

from lightcoco._open import local_name


def fetch_with_lightcoco(url: str, fetched: Callable[[str], None]) -> None:
    """Loaders and evaluators all ask PathManager for the file, so they see one copy. `fetched` is told its path."""
    if url.startswith(("http://", "https://")) and find_spec("fsspec") and find_spec("aiohttp"):
        PathManager.register_handler(_Handler(url, fetched), allow_override=True)


class _Handler(PathHandler):
    def __init__(self, url: str, fetched: Callable[[str], None]) -> None:
        super().__init__()
        self._url, self._fetched = url, fetched

    def _get_supported_prefixes(self) -> list[str]:
        return [self._url]

    def _get_local_path(self, path: str, **options: Any) -> str:
        self._fetched(local := local_name(path))
        return local

    def _open(self, path: str, mode: str = "r", **options: Any) -> Any:
        return open(self._get_local_path(path), mode)
