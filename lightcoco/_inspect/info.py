"""A dataset's description."""

from __future__ import annotations

from typing import Any

from lightcoco._convert.api import PathLike, open_store
from lightcoco._store.manifest import TABLES, read_manifest


def info(path: PathLike) -> dict[str, Any]:
    """Counts, fields, categories and the source, as `lightcoco info --json` prints them."""
    store = open_store(path)
    source = read_manifest(store.path).source
    return {
        "store": str(store.path),
        "format_version": store.contents.version,
        "size": store.size,
        "compression": store.contents.compression,
        "source": {"path": source.path, "size": source.size},
        **{table: {"count": getattr(store, table).count, "fields": getattr(store, table).fields} for table in TABLES},
        "categories": [{"id": key, "name": category.get("name")} for key, category in store.categories_by_id.items()],
    }
