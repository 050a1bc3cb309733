"""Refusing the datasets whose records a tool cannot interpret."""

from __future__ import annotations

from lightcoco._base.errors import LightCocoError
from lightcoco._store.reader import Store


def refuse_items(store: Store, action: str) -> None:
    if store.is_items:
        raise LightCocoError(
            f"{store.path}: cannot {action}: this file has one record for each item, and no COCO ids or categories. "
            "`info`, `subset --sample`, `split`, `merge` and `lightcoco.edit` work on it."
        )


def has_videos(store: Store) -> bool:
    """Whether each record is a video with its tracks, as in YouTube-VIS."""
    return store.key_of("images") == "videos"


def require_pictures(store: Store, action: str) -> None:
    refuse_items(store, action)
    if has_videos(store):
        raise LightCocoError(f"{store.path}: cannot {action}: the records are videos. `info --id` prints one.")
