"""The fields in which records refer to a top-level list. `--combine` and the tools that reshape go by the same."""

from __future__ import annotations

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
