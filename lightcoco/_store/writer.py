"""Writing blocks into the two Arrow files of a shard."""

from __future__ import annotations

import os
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Dict, Iterable, NamedTuple, Optional

import numpy as np
import pyarrow as pa
import zstandard

from lightcoco._store import flags
from lightcoco._store.manifest import File, Shard

# The dtype of each narrowed column, such as "annotations.area". All shards share it, so they read as one table.
Dtypes = Dict[str, Optional[str]]
_INTEGERS = ("int8", "int16", "int32", "int64")


class BlockData(NamedTuple):
    """Rows of the kernel's ROW type, each with its record's bytes, packed or as text, one after another."""

    records: np.ndarray
    image_data: bytes
    annotations: np.ndarray
    annotation_data: bytes
    annotation_ends: np.ndarray
    category_indices: np.ndarray


class Encoding(NamedTuple):
    dtypes: Dtypes
    compression: str
    compresses_images: bool


def _narrowed_columns(table: str, rows: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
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
    }


def narrowest(values: np.ndarray) -> str | None:
    """The smallest dtype that holds all values exactly; None if there are none."""
    if not values.size:
        return None
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
        return "float32" if ((rounded == values) | np.isnan(values)).all() else "float64"
    least, greatest = int(values.min()), int(values.max())
    return next(name for name in _INTEGERS if np.iinfo(name).min <= least and greatest <= np.iinfo(name).max)


def dtypes_of(table: str, rows: np.ndarray) -> Dtypes:
    columns = {**_narrowed_columns(table, rows), "size": (rows["size"], None)}
    return {
        f"{table}.{name}": narrowest(np.ascontiguousarray(values) if valid is None or valid.all() else values[valid])
        for name, (values, valid) in columns.items()
    }


def write_shard(folder: Path, blocks: Iterable[BlockData], encoding: Encoding) -> Shard:
    """The files get random names, so that a task that a cluster runs twice harms nothing. They are not synced."""
    paths = [folder / f"{uuid.uuid4().hex}.arrow" for _ in range(2)]
    record_counts, annotation_counts, first_keys = [], [], []
    with ExitStack() as stack:
        writers: list[Any] = []
        for block in blocks:
            batches = _batches(block, encoding)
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
    for name, (values, valid) in _narrowed_columns(table, rows).items():
        dtype = dtypes.get(f"{table}.{name}")
        if dtype and valid is not None and values.dtype.kind == "i":
            values = np.where(valid, values, -1)
        columns[name] = _to_arrow(values, dtype, valid)
    return columns


def _batches(block: BlockData, encoding: Encoding) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    dtypes, is_packed = encoding.dtypes, encoding.compression == "packed"
    bounds = np.append(0, block.annotation_ends)
    offsets = np.append(0, np.cumsum(block.annotations["size"], dtype=np.int64))
    data, record_offsets, starts = block.annotation_data, offsets[bounds], offsets[:-1]
    if not is_packed:
        data, record_offsets, starts = _as_json_arrays(data, offsets, bounds)
    starts = _to_arrow(starts - np.repeat(record_offsets[:-1], np.diff(bounds)), "int32")
    places = {"packed_start" if is_packed else "json_start": starts}
    if not is_packed:
        places["json_length"] = _to_arrow(block.annotations["size"], dtypes.get("annotations.size"))

    def column(data: Any, offsets: np.ndarray, compress: bool, valid: np.ndarray | None = None) -> pa.Array:
        if compress:
            text, cuts, compressor = memoryview(data), offsets.tolist(), zstandard.ZstdCompressor(level=1)
            frames = [compressor.compress(text[start:end]) for start, end in zip(cuts, cuts[1:])]
            data, offsets = b"".join(frames), np.cumsum([0, *map(len, frames)])
        kind = pa.large_binary() if compress or is_packed else pa.large_string()
        buffers = [_bitmap(valid), pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
        return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)

    image_offsets = np.append(0, np.cumsum(block.records["size"], dtype=np.int64))
    is_image = block.records["flags"] & flags.NO_IMAGE == 0
    images = column(block.image_data, image_offsets, encoding.compresses_images, is_image)
    annotations = column(data, record_offsets, encoding.compression == "zstd")
    return _records_batch(block, dtypes, images, annotations), _annotations_batch(block, dtypes, places)


def _as_json_arrays(data: bytes, offsets: np.ndarray, bounds: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """Put brackets around each record's annotations, and commas between them.

    Returns the text, the offsets of its arrays, and where each annotation starts.
    """
    counts = np.diff(bounds)
    added = np.append(0, np.cumsum(np.maximum(counts, 1) + 1))  # before each array
    arrays = offsets[bounds] + added
    starts = offsets[:-1] + np.arange(len(offsets) - 1) + np.repeat(added[:-1] + 1 - bounds[:-1], counts)
    text = np.zeros(arrays[-1], np.uint8)
    text[starts - 1], text[arrays[:-1]], text[arrays[1:] - 1] = b",[]"
    text[text == 0] = np.frombuffer(data, np.uint8)
    return text, arrays, starts


def _records_batch(block: BlockData, dtypes: Dtypes, images: pa.Array, annotations: pa.Array) -> pa.RecordBatch:
    rows = block.records
    is_image, has_integer_id = (rows["flags"] & flag == 0 for flag in (flags.NO_IMAGE, flags.ID_NOT_INT))
    starts = np.concatenate([[0], block.annotation_ends[:-1]])
    occupied = starts < block.annotation_ends
    unions = np.zeros(len(rows), np.int32)
    unions[occupied] = np.bitwise_or.reduceat(block.annotations["flags"], starts[occupied])
    return _batch(
        position=_to_arrow(rows["position"], dtypes["images.position"], is_image),
        id=_to_arrow(np.where(has_integer_id, rows["key"], -1), "int64", has_integer_id),
        key=_to_arrow(rows["key"], "int64"),
        **_narrowed("images", rows, dtypes),
        flags=_to_arrow(rows["flags"], "int32"),
        annotation_flags=_to_arrow(unions, "int32"),
        annotation_end=_to_arrow(block.annotation_ends, "int32"),
        image=images,
        annotations=annotations,
    )


def _annotations_batch(block: BlockData, dtypes: Dtypes, places: dict[str, pa.Array]) -> pa.RecordBatch:
    rows, categories = block.annotations, block.category_indices
    return _batch(
        position=_to_arrow(rows["position"], dtypes["annotations.position"]),
        **_narrowed("annotations", rows, dtypes),
        category_index=_to_arrow(categories, dtypes["annotations.category_index"], categories >= 0),
        iscrowd=_to_arrow(rows["iscrowd"], "uint8"),
        flags=_to_arrow(rows["flags"], "int32"),
        **places,
    )


def _batch(**columns: pa.Array) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _to_arrow(values: np.ndarray, dtype: str | None, valid: np.ndarray | None = None) -> pa.Array:
    """A numeric column, or a fixed-size list for a matrix. Without a dtype it is all null and takes no space.

    It is made of buffers, since pyarrow's own conversion imports pandas where that is installed.
    """
    if dtype is None:
        return pa.nulls(len(values))
    flat = np.ascontiguousarray(values, dtype)
    kind, data = pa.from_numpy_dtype(flat.dtype), pa.py_buffer(flat)
    if flat.ndim == 1:
        return pa.Array.from_buffers(kind, len(flat), [_bitmap(valid), data])
    items = pa.Array.from_buffers(kind, flat.size, [None, data])
    return pa.Array.from_buffers(pa.list_(kind, flat.shape[1]), len(flat), [_bitmap(valid)], children=[items])


def _bitmap(valid: np.ndarray | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
