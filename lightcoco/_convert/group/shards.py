"""From the runs of a document to the files of a generation."""

from __future__ import annotations

import json
from collections import Counter
from concurrent.futures import Future
from typing import Any

from lightcoco._base import files
from lightcoco._base.errors import SourceError
from lightcoco._convert import limits
from lightcoco._convert.group.join import CategoryKeys, Written, build_shard
from lightcoco._convert.group.plan import Crowded, common_dtypes, plan_shards
from lightcoco._convert.job import Job, Threads
from lightcoco._convert.scan.document import Document
from lightcoco._convert.scan.runs import Run
from lightcoco._convert.sources.file import Source
from lightcoco._store.manifest import FIELD_NAMES, SKELETON, VERSION, Contents, File, Table
from lightcoco._store.writer import Encoding


def write_shards(document: Document, source: Source, compression: Any, job: Job) -> Contents:
    """Group the document's runs into shards in the scratch folder, under their final names."""
    categories = json.loads(document.read_member("categories")) if "categories" in document.members else []
    categories = categories if isinstance(categories, list) else []
    top_level, kind, roles = document.shape
    encoding = Encoding(
        common_dtypes(document.tables, len(categories)), compression, (kind, compression) == ("items", "zstd")
    )
    shared = CategoryKeys.of(categories), encoding, kind == "items", job.scratch
    # Waiting for the disk would leave a worker's core idle, so this thread does it. But a worker that may be on another
    # machine must flush that machine's cache itself.
    workers_sync = not isinstance(job.executor, Threads)
    written: list[Written] = []
    tasks: list[tuple[int, Future[Written]]] = []
    try:
        for plan in plan_shards(document.tables, job.sizes):
            tasks.append((plan.data_size, job.executor.submit(build_shard, plan, *shared, workers_sync)))
        checksum = source.start_checksum(job.executor)  # last, so that it runs while the shards go to disk
        total = max(sum(size for size, _ in tasks), 1)
        for index, (size, task) in enumerate(tasks):
            written.append(task.result())
            for part in ("records", "annotations"):
                file = getattr(written[-1].shard, part)
                files.sync(job.scratch / file.name)
                file.name = (job.scratch / file.name).rename(job.scratch / f"{part}-{index:05d}.arrow").name
            job.advance(job.json_size * size // total)
    except Crowded as crowded:
        raise SourceError(
            f"{source.name}: the annotations of one image (id {crowded.args[0]}, or a string id with that hash) are "
            f"larger than the limit of {limits.IMAGE_BYTES // limits.MIB} MiB. Check image_id, or split the image "
            "into tiles."
        ) from None
    finally:
        for _, task in tasks:
            task.cancel()
    members = document.write_skeleton(job.scratch / SKELETON)
    return Contents(
        version=VERSION if job.packs or kind != "coco" else 1,  # earlier releases open version 1
        source_checksum=checksum(),
        compression=compression,
        top_level=top_level,
        members=members,
        images=_describe("images", document.tables.get("images"), written),
        annotations=_describe("annotations", document.tables.get("annotations"), written),
        skeleton=File.at(job.scratch / SKELETON),
        shards=[result.shard for result in written],
        keys=document.keys if job.packs else (),
        kind=kind,
        images_key=next(iter(roles), "images"),
    )


def _describe(table: str, runs: list[Run] | None, written: list[Written]) -> Table | None:
    if runs is None:
        return None
    fields: Counter[str] = Counter()
    for run in runs:
        fields.update({key: n for key, n in run.fields.items() if key in fields or len(fields) < FIELD_NAMES})
    union, in_order, rows = 0, True, 0
    for result in written:
        union |= result.flags[table]
        in_order &= result.in_file_order[table] and result.first_positions.get(table, rows) == rows
        rows += sum(result.shard.record_counts if table == "images" else result.shard.annotation_counts)
    return Table(sum(run.rows for run in runs), dict(sorted(fields.items())), union, bool(in_order))
