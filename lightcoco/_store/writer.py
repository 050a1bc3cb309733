"""Writing blocks into the two Arrow files of a shard."""

from __future__ import annotations

import os
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Dict, Iterable, NamedTuple, Optional

import numpy as np
import pyarrow as pa

from lightcoco._store import compression, flags
from lightcoco._store.columns import narrowest, text_to_arrow, to_arrow
from lightcoco._store.manifest import File, Shard

# What the converter knows of each record. `key` and `check` identify the image: see ids.py.
# `extent` is the distance to the next record in a run's text.
_COMMON = [("key", "i8"), ("check", "i8"), ("position", "i8"), ("json_length", "i4"), ("extent", "i4"), ("flags", "i4")]
ROW = {
    "images": np.dtype([*_COMMON, ("width", "i4"), ("height", "i4")]),
    "annotations": np.dtype(
        [
            *_COMMON,
            ("id", "i8"),
            ("category_id", "i8"),
            ("area", "f8"),
            ("bbox", "f8", 4),
            ("visible_keypoints", "i4"),
            ("rec_fill", "i4"),
            ("iscrowd", "u1"),
        ],
        align=True,
    ),
}

# The dtype of each narrowed column, such as "annotations.area". All shards share it, so they read as one table.
Dtypes = Dict[str, Optional[str]]


class BlockData(NamedTuple):
    records: np.ndarray
    image_text: Any
    image_offsets: np.ndarray
    annotations: np.ndarray
    annotation_text: Any
    annotation_offsets: np.ndarray  # of each record's JSON array
    annotation_ends: np.ndarray
    json_starts: np.ndarray
    category_indices: np.ndarray


def narrowed_columns(table: str, rows: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
    """Each column whose dtype depends on the data, as (values, which of them are not null)."""
    bits = np.ascontiguousarray(rows["flags"])

    def lacks(flag: int) -> np.ndarray:
        return bits & flag == 0

    if table == "images":
        return {name: (rows[name], rows[name] >= 0) for name in ("width", "height")}
    return {
        "id": (rows["id"], lacks(flags.ID_NOT_INT)),
        "id_key": (rows["id"], ~lacks(flags.ID_NOT_INT) & lacks(flags.NO_ID)),
        "image_id": (rows["key"], lacks(flags.IMAGE_ID_NOT_INT)),
        "category_id": (rows["category_id"], lacks(flags.NO_CATEGORY | flags.HASHED_CATEGORY)),
        "area": (rows["area"], ~np.isnan(rows["area"])),
        "bbox": (rows["bbox"], lacks(flags.ODD_BOX)),
        "visible_keypoints": (rows["visible_keypoints"], None),
        "rec_fill": (rows["rec_fill"], rows["rec_fill"] >= 0),
        "json_length": (rows["json_length"], None),
    }


def dtypes_of(table: str, rows: np.ndarray) -> Dtypes:
    return {
        f"{table}.{name}": narrowest(np.ascontiguousarray(values) if valid is None or valid.all() else values[valid])
        for name, (values, valid) in narrowed_columns(table, rows).items()
    }


def write_shard(folder: Path, blocks: Iterable[BlockData], dtypes: Dtypes, compress: bool) -> Shard:
    """Write under names of their own, so that a task that a cluster runs twice harms nothing."""
    paths = [folder / f"{uuid.uuid4().hex}.arrow" for _ in range(2)]
    record_counts, annotation_counts, first_keys = [], [], []
    with ExitStack() as stack:
        writers: list[Any] = []
        for block in blocks:
            batches = _records_batch(block, dtypes, compress), _annotations_batch(block, dtypes)
            for path, batch in zip(paths[len(writers) :], batches):
                sink = stack.enter_context(pa.OSFile(os.fsencode(path), "wb"))
                writers.append(stack.enter_context(pa.ipc.new_file(sink, batch.schema)))
            for writer, batch in zip(writers, batches):
                writer.write_batch(batch)
            record_counts.append(len(block.records))
            annotation_counts.append(len(block.annotations))
            first_keys.append(int(block.records["key"][0]))
            del block, batches, batch  # or two blocks are in memory at once
    records, annotations = map(File.at, paths)
    return Shard(records, annotations, record_counts, annotation_counts, first_keys)


def _narrowed(table: str, rows: np.ndarray, dtypes: Dtypes) -> dict[str, pa.Array]:
    columns = {}
    for name, (values, valid) in narrowed_columns(table, rows).items():
        dtype = dtypes.get(f"{table}.{name}")
        if dtype and valid is not None and values.dtype.kind == "i":
            values = np.where(valid, values, -1)
        columns[name] = to_arrow(values, dtype, valid)
    return columns


def _records_batch(block: BlockData, dtypes: Dtypes, compress: bool) -> pa.RecordBatch:
    rows = block.records
    is_image, has_integer_id = (rows["flags"] & flag == 0 for flag in (flags.NO_IMAGE, flags.ID_NOT_INT))
    starts = np.concatenate([[0], block.annotation_ends[:-1]])
    occupied = starts < block.annotation_ends
    unions = np.zeros(len(rows), np.int32)
    unions[occupied] = np.bitwise_or.reduceat(block.annotations["flags"], starts[occupied])
    if compress:
        frames = compression.compress_each(memoryview(block.annotation_text), block.annotation_offsets.tolist())
        annotations = text_to_arrow(b"".join(frames), np.cumsum([0, *map(len, frames)]), pa.large_binary())
    else:
        annotations = text_to_arrow(block.annotation_text, block.annotation_offsets, pa.large_string())
    return _batch(
        position=to_arrow(rows["position"], dtypes["images.position"], is_image),
        id=to_arrow(np.where(has_integer_id, rows["key"], -1), "int64", has_integer_id),
        key=to_arrow(rows["key"], "int64"),
        **_narrowed("images", rows, dtypes),
        flags=to_arrow(rows["flags"], "int32"),
        annotation_flags=to_arrow(unions, "int32"),
        annotation_end=to_arrow(block.annotation_ends, "int32"),
        image=text_to_arrow(block.image_text, block.image_offsets, pa.large_string(), is_image),
        annotations=annotations,
    )


def _annotations_batch(block: BlockData, dtypes: Dtypes) -> pa.RecordBatch:
    rows, categories = block.annotations, block.category_indices
    return _batch(
        position=to_arrow(rows["position"], dtypes["annotations.position"]),
        **_narrowed("annotations", rows, dtypes),
        category_index=to_arrow(categories, dtypes["annotations.category_index"], categories >= 0),
        iscrowd=to_arrow(rows["iscrowd"], "uint8"),
        flags=to_arrow(rows["flags"], "int32"),
        json_start=to_arrow(block.json_starts, "int32"),
    )


def _batch(**columns: pa.Array) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
