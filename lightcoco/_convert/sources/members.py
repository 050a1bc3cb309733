"""Top-level lists: the fields that refer to them, and joining those of several files. For `--combine` and the tools."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

LINKS = ("prev_image_id", "next_image_id", "first_frame_image_id")  # between a video's frames
# For each top-level list, the fields that hold its ids. Lists are joined in this order, so a list must come after
# those that its own entries refer to.
FIELDS = {
    "images": ("image_id", "image_ids", *LINKS),
    "annotations": ("annotation_id", "annotation_ids"),
    "categories": (
        "category_id",
        "category_ids",
        "pos_category_ids",
        "neg_category_ids",
        "not_exhaustive_category_ids",
    ),
    "licenses": ("license",),
    "videos": ("video_id", "vid_id"),
    "sequences": ("seq_id", "sequence_id"),
    "tracks": ("track_id",),
    "instances": ("instance_id",),
    "attributes": ("attribute_ids",),  # Fashionpedia
    "scene_categories": ("background_ids",),  # TACO
}
# Such ids only tie records together, so a file often has no list of them.
VIDEOS, TRACKS = ("videos", "sequences"), ("tracks", "instances")


def parts_of(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The dicts that may hold such fields. CVAT writes `track_id` among the `attributes`."""
    attributes = record.get("attributes")
    return [record, attributes] if isinstance(attributes, dict) and "track_id" in attributes else [record]


class JoinedMembers:
    """A list gains the items that no earlier file's has. Of any other value, the first is kept."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.size = 0  # of the lists' JSON
        self._seen: dict[str, set[str]] = defaultdict(set)

    def add(self, members: dict[str, Any]) -> dict[str, Any]:
        """Returns those of the values that lost to an earlier file's."""
        displaced = {}
        for key, value in members.items():
            kept = self.values.setdefault(key, [] if isinstance(value, list) else value)
            if isinstance(value, list) and isinstance(kept, list):
                fresh = [(text, item) for item in value if (text := canonical(item)) not in self._seen[key]]
                for text, item in fresh:
                    self._seen[key].add(text)
                    self.size += len(text)
                    kept.append(item)
            elif value is not kept and canonical(value) != canonical(kept):
                displaced[key] = value
        return displaced


def canonical(value: Any) -> str:
    """Equal for equal values, whatever the order of their keys."""
    return json.dumps(value, sort_keys=True)
