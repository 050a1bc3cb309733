"""From the runs of a document to the files of a generation."""

from __future__ import annotations

import json
from collections import Counter
from concurrent.futures import Future
from typing import Any

import numpy as np

from lightcoco._base import files
from lightcoco._base.errors import SourceError
from lightcoco._base.log import MIB
from lightcoco._convert import limits
from lightcoco._convert.group.join import CategoryKeys, build_shard
from lightcoco._convert.group.plan import Crowded, common_dtypes, plan_shards
from lightcoco._convert.job import Job, Threads
from lightcoco._convert.scan.runs import Run
from lightcoco._convert.scan.walk import Document
from lightcoco._convert.sources.file import Source
from lightcoco._store.manifest import FIELD_NAMES, SKELETON, VERSION, Contents, File, Shard, Table
from lightcoco._store.reader import Store
from lightcoco._store.writer import Encoding


def write_shards(document: Document, source: Source, compression: Any, job: Job) -> Store:
    """Group the document's runs into the files of a generation. They lie in the scratch folder."""
    categories = json.loads(document.read_member("categories")) if "categories" in document.members else []
    top_level, kind, roles = document.shape
    dtypes = common_dtypes(document.tables, len(categories) if isinstance(categories, list) else 0)
    encoding = Encoding(dtypes, compression, compresses_images=(kind, compression) == ("items", "zstd"))
    # Waiting for the disk would leave a worker's core idle, so this thread does it. But a worker that may be on another
    # machine must flush that machine's cache itself.
    workers_sync = not isinstance(job.executor, Threads)
    shared = CategoryKeys.of(categories), encoding, kind == "items", job.scratch, workers_sync
    shards: list[Shard] = []
    tasks: list[tuple[int, Future[Shard]]] = []
    try:
        for plan in plan_shards(document.tables, job.sizes):
            tasks.append((plan.data_size, job.executor.submit(build_shard, plan, *shared)))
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
