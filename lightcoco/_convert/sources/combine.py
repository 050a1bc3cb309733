"""Many files as one source: parts of a dataset, or one file for each image as in SA-1B."""

from __future__ import annotations

import glob
import json
import os
import uuid
from collections import deque
from concurrent.futures import Executor, Future
from itertools import accumulate
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from lightcoco import _kernel
from lightcoco._base import files
from lightcoco._base.errors import SourceError, shown
from lightcoco._base.findings import Finding, Tally
from lightcoco._base.paths import STORE_SUFFIX, absolute
from lightcoco._convert import limits
from lightcoco._convert.job import Job
from lightcoco._convert.scan.runs import Piece, Run, cut_run, read_pieces
from lightcoco._convert.scan.walk import WINDOW_BYTES, WINDOWS, Document, key_table, scan_document
from lightcoco._convert.shapes import COCO, RESULTS
from lightcoco._convert.sources import conflicts
from lightcoco._convert.sources.file import SOURCE_SUFFIXES, Source, joined_checksum, require_space
from lightcoco._convert.sources.members import JoinedMembers
from lightcoco._store import flags
from lightcoco._store.ids import repeated_keys
from lightcoco._store.manifest import TABLES, Origin
from lightcoco._store.reader import Store

_FILES_AT_ONCE = 2000
_GZIP_RATIO = 8


class _Part(NamedTuple):
    tables: dict[str, list[Run]]
    members: list[tuple[str, dict[str, Any]]]  # each file's name and other top-level values


class Collection(Source):
    def __init__(self, names: Sequence[str | os.PathLike[str]], urls: Mapping[str, str] | None = None) -> None:
        """`urls` has, for each name that is a download, where it came from."""
        if not names:
            raise SourceError("there is no file to combine.")
        super().__init__(names[0])
        self._is_one_folder = len(names) == 1 and self.path.is_dir()
        self._urls = urls or {}
        self.name = self._urls.get(self.name, self.name) + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
        self._names = [self._urls.get(name, name) for name in map(str, map(absolute, names))]
        self._files = list(dict.fromkeys(file for name in names for file in _expand(os.fspath(name))))
        self._sizes = np.fromiter(map(os.path.getsize, self._files), np.int64)

    @property
    def stem(self) -> str:
        if not self._is_one_folder:
            raise SourceError(f"{self.name}: name the combined store with -o.")
        return self.path.name

    def require(self) -> None:
        """Expanding the names has found the files."""

    def size(self) -> int:
        return int(self._sizes.sum())

    def files(self) -> list[str]:
        return self._files

    def origin(self, named: bool) -> Origin:
        return Origin(self._names[0], self.size(), self.stamp(), None, self._names, named)

    def start_checksum(self, executor: Executor) -> Callable[[], str]:
        batches = (self._files[low : low + _FILES_AT_ONCE] for low in range(0, len(self._files), _FILES_AT_ONCE))
        return joined_checksum("combined", [executor.submit(_checksum, batch) for batch in batches])

    def prepare(self, scratch: Path) -> int:
        require_space(scratch, self.size())
        return self.size()

    def scan(self, job: Job) -> tuple[Document, list[Finding]]:
        spread = self._files[:: len(self._files) // WINDOWS + 1]
        job = job._replace(keys=key_table(map(_head, spread)), shapes=(COCO, RESULTS))
        tables: dict[str, list[Run]] = {}
        members, dropped = JoinedMembers(), Tally()
        known: dict[Any, Any] = {}
        for part in self._parts(job):
            for file, values in part.members:
                file = self._urls.get(file, file)
                for key in members.add(conflicts.without_known_entries(file, values, known)):
                    dropped.add(dropped.count, f"{shown(key)} of {file}")
                if members.size > limits.RECORD_BYTES or len(members.values) > limits.TOP_LEVEL_KEYS:
                    raise SourceError(f"{file}: the files' other top-level values are past the limits. Remove some.")
            for table, runs in part.tables.items():
                tables.setdefault(table, []).extend(runs)
        header = _scan_value({**members.values, **{table: [] for table in tables}}, self.name, job.for_task())
        message = "top-level values differ from the first file's, which the store keeps. Move them into the records"
        notes = [dropped.finding("dropped-top-level-value", message)] if dropped else []
        self._is_renumbered = _repeats_an_id(runs := tables.get("annotations", []), job.scratch)
        if self._is_renumbered:  # or pycocotools would find another image's annotation under an id
            firsts = list(accumulate((run.rows for run in runs), initial=1))
            tasks = [job.executor.submit(_renumber, run, first, job.for_task()) for run, first in zip(runs, firsts)]
            tables["annotations"] = [run for task in tasks for run in task.result()]
            message = "annotations have new ids, in the order of the files, because some shared one"
            notes.append(Finding("new-annotation-ids", firsts[-1] - 1, ["annotations[0].id = 1"], message))
        return header._replace(tables=tables), notes

    def is_misread(self, store: Store) -> bool:
        """Whether the store has annotation ids that repeat, which earlier releases kept."""
        return any(each.kind == "repeated-annotation-id" for each in store.manifest.warnings)

    def check(self, store: Store) -> None:
        conflicts.refuse_shared_image_ids(self.name, store, self._is_renumbered)
        if self._is_renumbered:
            conflicts.refuse_references(self.name, store)
        conflicts.refuse_shared_file_names(self.name, store)
        conflicts.refuse_mixed_alphabets(self.name, store)

    def _parts(self, job: Job) -> Iterator[_Part]:
        pending: deque[tuple[int, Future[_Part]]] = deque()

        def finish(until: int) -> Iterator[_Part]:
            while len(pending) > until:
                size, future = pending.popleft()
                yield future.result()
                job.advance(size)

        for batch, size, is_small in self._batches(job.sizes.chunk):
            if not is_small:
                yield from finish(0)
                if part := _index_large(batch[0], job):
                    yield part
                    continue
            pending.append((size, job.executor.submit(_index_small, batch, job.for_task())))
            yield from finish(job.tasks_ahead)
        yield from finish(0)

    def _batches(self, limit: int) -> Iterator[tuple[list[str], int, bool]]:
        """(files, their size, whether they are small enough to parse whole), in order."""
        batch: list[str] = []
        total = 0
        for file, size in zip(self._files, self._sizes.tolist()):
            size *= _GZIP_RATIO if file.lower().endswith((".gz", ".zst")) else 1
            is_small = size <= limit
            if batch and (not is_small or total + size > limit or len(batch) == _FILES_AT_ONCE):
                yield batch, total, True
                batch, total = [], 0
            if is_small:
                batch.append(file)
                total += size
            else:
                yield [file], size, False
        if batch:
            yield batch, total, True


def _expand(name: str) -> list[str]:
    if os.path.isfile(name):
        return [str(absolute(name))]
    if os.path.isdir(name):
        everything = glob.iglob(os.path.join(glob.escape(name), "**"), recursive=True)
        matches: Iterable[str] = (file for file in everything if file.lower().endswith(SOURCE_SUFFIXES))
    else:
        matches = glob.iglob(name, recursive=True)
    outside_stores = (file for file in matches if STORE_SUFFIX + os.sep not in file)
    found = sorted(str(absolute(file)) for file in outside_stores if os.path.isfile(file))
    if not found:
        raise SourceError(f"{name}: no .json file is there. To join JSON Lines, use cat.")
    return found


def _checksum(paths: list[str]) -> str:
    return "".join(map(files.checksum, paths))


def _head(file: str) -> bytes:
    """Enough of a plain file to see its keys. Those of a compressed one are spelled out, if it alone has them."""
    with open(file, "rb") as stream:
        return stream.read(WINDOW_BYTES)


def _scan_part(source: Source, job: Job) -> Document:
    source.prepare(job.scratch)
    document, _ = source.scan(job)
    if document.shape.kind == "items":
        raise SourceError(f"{source.name}: this is JSON Lines, and only COCO files combine. Join such files with cat.")
    first_runs = document.tables["annotations"][:1] if document.shape == RESULTS else []
    if not document.tables or any("image_id" not in run.fields for run in first_runs):
        raise SourceError(f'{source.name}: not a COCO file: it has no "images" or "annotations". Convert it by itself.')
    return document


def _index_large(file: str, job: Job) -> _Part | None:
    """Stream one file. None if it is a single image's, whose records must be rewritten."""
    document = _scan_part(Source(file), job)
    if "image" in document.members and "images" not in document.tables:
        return None
    others = [key for key in document.members if key not in TABLES]
    if sum(document.members[key][1] - document.members[key][0] for key in others) > limits.RECORD_BYTES:
        raise SourceError(f"{file}: its other top-level values are too large to combine. Remove them.")
    return _Part(document.tables, [(file, {key: json.loads(document.read_member(key)) for key in others})])


def _index_small(paths: list[str], job: Job) -> _Part:
    """A task: rewrite a batch of files as one document, and index that."""
    tables: dict[str, list[Any]] = {}
    members = []
    try:
        for path in paths:
            content = _as_document(Source(path).read_whole())
            for table in TABLES:
                if (records := content.pop(table, None)) is not None:
                    tables.setdefault(table, []).extend(records)
            members.append((path, content))
        document = _scan_value(tables, f"{paths[0]} to {paths[-1]}", job)
    except (ValueError, RecursionError, SourceError) as error:
        for source in map(Source, paths):  # the streaming reader names the file and the place
            _scan_part(source, job)
        raise SourceError(f"{path}: cannot be combined: {error}") from None
    return _Part(document.tables, members)


def _as_document(text: bytes) -> dict[str, Any]:
    content = json.loads(text)
    if isinstance(content, list) and all(isinstance(first, dict) and "image_id" in first for first in content[:1]):
        content = {"annotations": content}
    tables = [content.get(table) for table in TABLES] if isinstance(content, dict) else [None]
    present = [table for table in tables if table is not None]
    if not present or not all(isinstance(table, list) and all(isinstance(r, dict) for r in table) for table in present):
        raise ValueError("not a COCO file")
    image = content.get("image")
    if isinstance(image, dict) and "images" not in content and ("id" in image or "image_id" in image):
        image.setdefault("id", image.get("image_id"))
        content["images"] = [content.pop("image")]
        for annotation in content["annotations"]:
            annotation.setdefault("image_id", image["id"])
    return content


def _repeats_an_id(runs: Sequence[Run], scratch: Path) -> bool:
    def ids_of(run: Run) -> np.ndarray:
        rows, _ = read_pieces([_whole(run)._replace(data_size=0)])
        return rows["id"][rows["flags"] & flags.NO_ID == 0]

    return any(map(len, repeated_keys(map(ids_of, runs), sum(run.rows for run in runs), scratch)))


def _renumber(run: Run, first_id: int, job: Job) -> list[Run]:
    """A task: the runs that replace one, whose ids count from `first_id` in the order of the file."""
    rows, data = read_pieces([_whole(run)])
    sizes, order = rows["size"].astype(np.int64), np.argsort(rows["position"])
    starts = (np.cumsum(sizes) - sizes)[order]
    if job.packs:
        annotations = _kernel.backend.unpack_each(data, starts, job.keys, False)
    else:
        annotations = [json.loads(bytes(data[at : at + size])) for at, size in zip(starts, sizes[order])]
    for number, annotation in enumerate(annotations, first_id):
        annotation["id"] = number
    document = _scan_value({"annotations": annotations}, run.path, job)
    document.path.unlink()
    return document.tables["annotations"]


def _whole(run: Run) -> Piece:
    return Piece(run.path, 0, *cut_run(run, np.empty(0, np.int64))[0].tolist())


def _scan_value(content: dict[str, Any], name: str, job: Job) -> Document:
    path = job.scratch / f"{uuid.uuid4().hex}.json"
    path.write_bytes(_kernel.dumps(content))
    return scan_document(path, name, job)
