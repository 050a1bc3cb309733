"""The second pass: dividing the keys into blocks of even size, and joining each block's annotations to its images."""

from __future__ import annotations

import json
from collections import Counter
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np

from lightcoco._base import files
from lightcoco._base.errors import SourceError
from lightcoco._base.log import MIB
from lightcoco._convert import limits
from lightcoco._convert.job import Job, Threads
from lightcoco._convert.limits import Sizes
from lightcoco._convert.scan.runs import Piece, Run, cut_run, read_pieces, reordered, reordered_rows, stable_order
from lightcoco._convert.scan.walk import Document
from lightcoco._convert.sources.file import Source
from lightcoco._kernel.layout import ROW
from lightcoco._store import flags
from lightcoco._store.ids import identity
from lightcoco._store.manifest import FIELD_NAMES, SKELETON, TABLES, VERSION, Contents, File, Shard, Table
from lightcoco._store.reader import Store, usable_categories
from lightcoco._store.writer import BlockData, Dtypes, Encoding, narrowest, write_shard


def write_shards(document: Document, source: Source, compression: Any, job: Job) -> Store:
    """Group the document's runs into the files of a generation. They lie in the scratch folder."""
    categories = json.loads(document.read_member("categories")) if "categories" in document.members else []
    top_level, kind, roles = document.shape
    dtypes = _common_dtypes(document.tables, len(categories) if isinstance(categories, list) else 0)
    encoding = Encoding(dtypes, compression, compresses_images=(kind, compression) == ("items", "zstd"))
    # Waiting for the disk would leave a worker's core idle, so this thread does it. But a worker that may be on another
    # machine must flush that machine's cache itself.
    workers_sync = not isinstance(job.executor, Threads)
    shared = CategoryKeys.of(categories), encoding, kind == "items", job.scratch, workers_sync
    shards: list[Shard] = []
    tasks: list[tuple[int, Future[Shard]]] = []
    try:
        for plan in _plan_shards(document.tables, job.sizes):
            tasks.append((plan.data_size, job.executor.submit(_build_shard, plan, *shared)))
        checksum = source.start_checksum(job.executor)  # last, so that it runs while the shards go to disk
        total = max(sum(size for size, _ in tasks), 1)
        for index, (size, task) in enumerate(tasks):
            shards.append(shard := task.result())
            for part, file in (("records", shard.records), ("annotations", shard.annotations)):
                files.sync(job.scratch / file.name)
                file.name = (job.scratch / file.name).rename(job.scratch / f"{part}-{index:05d}.arrow").name
            job.advance(job.json_size * size // total)
    except Crowded as crowded:
        raise SourceError(
            f"{source.name}: the annotations of one image (id {crowded.args[0]}, or a string id with that hash) are "
            f"larger than the limit of {limits.IMAGE_BYTES // MIB} MiB. Check image_id, or split the image into tiles."
        ) from None
    finally:
        for _, task in tasks:
            task.cancel()
    contents = Contents(
        version=VERSION if job.packs or kind != "coco" else 1,  # earlier releases open version 1
        source_checksum=checksum(),
        compression=compression,
        top_level=top_level,
        members=document.write_skeleton(job.scratch / SKELETON),
        images=_table_of(document.tables.get("images")),
        annotations=_table_of(document.tables.get("annotations")),
        skeleton=File.at(job.scratch / SKELETON),
        shards=shards,
        keys=document.keys if job.packs else (),
        kind=kind,
        images_key=next(iter(roles), "images"),
    )
    staged = Store(job.scratch, contents, is_staged=True)
    _note_flags_and_order(staged)
    return staged


def _table_of(runs: list[Run] | None) -> Table | None:
    if runs is None:
        return None
    fields: Counter[str] = Counter()
    for run in runs:
        fields.update({key: n for key, n in run.fields.items() if key in fields or len(fields) < FIELD_NAMES})
    return Table(sum(run.rows for run in runs), dict(sorted(fields.items())), flags=0, in_file_order=True)


def _note_flags_and_order(staged: Store) -> None:
    for block in staged.scan():
        for name in staged.tables:
            table, columns = staged.table(name), block.table(name)
            rows = np.arange(columns.start, columns.start + columns.count)
            table.flags |= int(np.bitwise_or.reduce(columns["flags"]))
            table.in_file_order &= np.array_equal(columns["position"], rows)


class TablePlan(NamedTuple):
    """Where one table's records lie for the blocks of one shard."""

    runs: list[tuple[str, int]]  # path, first position
    cuts: np.ndarray  # (runs, blocks, 4), as `cut_run` gives them

    def pieces(self, block: int) -> list[Piece]:
        return [Piece(*run, *cut) for run, cut in zip(self.runs, self.cuts[:, block].tolist()) if cut[1]]


class ShardPlan(NamedTuple):
    blocks: int
    images: TablePlan
    annotations: TablePlan

    @property
    def data_size(self) -> int:
        return int(self.images.cuts[..., 3].sum() + self.annotations.cuts[..., 3].sum())


class Crowded(Exception):
    """One image's annotations are past the limit. The argument is its key."""


def _plan_shards(tables: dict[str, list[Run]], sizes: Sizes) -> Iterator[ShardPlan]:
    runs = [run for table in TABLES for run in tables.get(table, ())]
    if not runs:
        return
    boundaries = _boundaries(runs, min(sizes.block, sizes.shard))
    blocks, per_shard = len(boundaries) + 1, max(sizes.shard // sizes.block, 1)
    images, annotations = (_plan_table(tables.get(table, []), boundaries) for table in TABLES)
    for low in range(0, blocks, per_shard):
        parts = (plan._replace(cuts=plan.cuts[:, low : low + per_shard]) for plan in (images, annotations))
        yield ShardPlan(min(per_shard, blocks - low), *parts)


def _common_dtypes(tables: dict[str, list[Run]], categories: int) -> Dtypes:
    dtypes: Dtypes = {"annotations.category_index": narrowest(np.array([categories]))}
    for table in TABLES:
        runs = tables.get(table, [])
        dtypes[f"{table}.position"] = narrowest(np.array([sum(run.rows for run in runs)]))
        for run in runs:
            for name, dtype in run.dtypes.items():
                widest = dtypes.get(name)
                dtypes[name] = np.promote_types(widest, dtype).name if widest and dtype else widest or dtype
    return dtypes


def _boundaries(runs: list[Run], block_size: int) -> np.ndarray:
    """The first key of every block but the first. Each is a key that some record has, so no block is empty."""
    keys, places = np.unique(np.concatenate([run.sample_keys for run in runs]), return_inverse=True)
    weights = np.bincount(places, np.concatenate([run.sample_weights for run in runs]))
    if weights.max() > 4 * limits.IMAGE_BYTES:  # an estimate; `_group` applies the exact limit
        raise Crowded(int(keys[weights.argmax()]))
    blocks = (np.cumsum(weights) - weights) // block_size
    return keys[1:][blocks[1:] != blocks[:-1]]


def _plan_table(runs: list[Run], boundaries: np.ndarray) -> TablePlan:
    cuts = np.empty((len(runs), len(boundaries) + 1, 4), np.int64)
    for index, run in enumerate(runs):
        cuts[index] = cut_run(run, boundaries)
    firsts = np.cumsum([0, *(run.rows for run in runs)]).tolist()
    return TablePlan([(run.path, first) for run, first in zip(runs, firsts)], cuts)


class CategoryKeys(NamedTuple):
    keys: np.ndarray  # ascending
    indices: np.ndarray

    @classmethod
    def of(cls, categories: Any) -> CategoryKeys:
        last = {(identity(each["id"]) or (0, 0))[0]: index for index, each in usable_categories(categories).items()}
        return cls(*np.array(sorted(last.items()), np.int64).reshape(-1, 2).T)

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Each annotation's index in `categories`, or -1."""
        if not len(self.keys):
            return np.full(len(rows), -1)
        wanted = np.ascontiguousarray(rows["category_id"])
        places = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        return np.where(
            (self.keys[places] == wanted) & (rows["flags"] & flags.NO_CATEGORY == 0), self.indices[places], -1
        )


def _build_shard(
    plan: ShardPlan, categories: CategoryKeys, encoding: Encoding, is_items: bool, scratch: Path, syncs: bool
) -> Shard:
    """The second pass's task."""

    def block_at(index: int) -> BlockData:
        block = _group(plan.images.pieces(index), plan.annotations.pieces(index), categories)
        if is_items:
            block.records["key"] = block.records["position"]
        return block

    shard = write_shard(scratch, map(block_at, range(plan.blocks)), encoding)
    for file in (shard.records, shard.annotations) if syncs else ():
        files.sync(scratch / file.name)
    return shard


def _group(image_pieces: list[Piece], annotation_pieces: list[Piece], categories: CategoryKeys) -> BlockData:
    images, image_data = read_pieces(image_pieces)
    annotations, annotation_data = read_pieces(annotation_pieces)
    order = _by_identity(annotations)
    data, annotations = reordered(annotation_data, annotations["size"], order), reordered_rows(annotations, order)
    category_indices = categories.find(annotations)
    annotations["flags"][category_indices < 0] |= flags.UNKNOWN_CATEGORY

    records, sources, counts = _join(images, annotations)
    ends = np.cumsum(counts)
    sizes = np.diff(np.append(0, np.cumsum(annotations["size"], dtype=np.int64))[ends], prepend=0)
    if (crowded := sizes > limits.IMAGE_BYTES).any():
        raise Crowded(int(records["key"][crowded][0]))
    images_in_order = reordered(image_data, images["size"], sources[sources >= 0])
    return BlockData(records, images_in_order, annotations, data, ends, category_indices)


def _join(images: np.ndarray, annotations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(records, each one's index in `images` or -1, each one's number of annotations)."""
    (heads,) = np.nonzero(~_repeats_previous(annotations))
    orphans = np.zeros(len(heads), ROW)
    orphans["key"], orphans["check"] = annotations["key"][heads], annotations["check"][heads]
    orphans["position"] = orphans["width"] = orphans["height"] = -1
    bits = annotations["flags"][heads]
    orphans["flags"] = (
        flags.NO_IMAGE
        | np.where(bits & flags.NO_IMAGE_ID, flags.NO_ID, 0)
        | np.where(bits & flags.IMAGE_ID_NOT_INT, flags.ID_NOT_INT, 0)
        | np.where(orphans["check"] != 0, flags.HASHED_ID, 0)
    )

    # So far, each image id that annotations use has an orphan record. Sorted together with the images, an orphan comes
    # right after the last image with its id, if there is one. That image then takes its annotations, and it is dropped.
    candidates = np.concatenate([images.view(np.uint8), orphans.view(np.uint8)]).view(ROW)  # as bytes is faster
    order = _by_identity(candidates)
    records, is_group = candidates.take(order), order >= len(images)
    counts = np.zeros(len(records), np.int64)
    counts[is_group] = np.diff(heads, append=len(annotations))
    repeats = _repeats_previous(records)
    (adopted,) = np.nonzero(repeats & is_group)
    counts[adopted - 1] = counts[adopted]
    (again,) = np.nonzero(repeats & ~is_group & (records["flags"] & flags.NO_ID == 0))
    records["flags"][again - 1] |= flags.SUPERSEDED
    (kept,) = np.nonzero(~(repeats & is_group))
    return records.take(kept), np.where(is_group, -1, order)[kept], counts[kept]


def _by_identity(rows: np.ndarray) -> np.ndarray:
    """A stable order: pieces come in file order, and equal ids keep it."""
    if rows["check"].any():
        return np.lexsort((rows["check"], rows["key"]))
    return stable_order(rows["key"])


def _repeats_previous(rows: np.ndarray) -> np.ndarray:
    same = np.zeros(len(rows), bool)
    same[1:] = (rows["key"][1:] == rows["key"][:-1]) & (rows["check"][1:] == rows["check"][:-1])
    return same
