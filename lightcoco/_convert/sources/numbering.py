"""New annotation ids for combined files that each count from 1. It works on the first pass's runs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from lightcoco import _kernel
from lightcoco._convert.job import Job
from lightcoco._convert.scan.runs import Piece, Run, cut_run, read_pieces
from lightcoco._store import flags

_IDS_AT_ONCE = 1 << 22
_MIX = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads consecutive ids evenly


def repeats_an_id(runs: Sequence[Run], scratch: Path) -> bool:
    """The ids are dealt into files that each fit in memory, equal ones into the same."""
    paths = [scratch / f"{share}.ids" for share in range(sum(run.rows for run in runs) // _IDS_AT_ONCE + 1)]
    for run in runs:
        rows, _ = read_pieces([_whole(run)._replace(data_size=0)])
        keys = rows["id"][rows["flags"] & flags.NO_ID == 0]
        shares = (keys.view(np.uint64) * _MIX >> np.uint64(32)) % np.uint64(len(paths))
        for share, path in enumerate(paths):
            with open(path, "ab") as file:
                file.write(keys[shares == share].data)
    repeats = False
    for path in paths if runs else ():
        keys = np.sort(np.fromfile(path, np.int64))
        repeats |= bool((keys[1:] == keys[:-1]).any())
        path.unlink()
    return repeats


def numbered(run: Run, first_id: int, job: Job) -> list[Any]:
    """A run's annotations in the order of their file, with ids that count from `first_id`."""
    rows, data = read_pieces([_whole(run)])
    sizes, order = rows["size"].astype(np.int64), np.argsort(rows["position"])
    starts = (np.cumsum(sizes) - sizes)[order]
    if job.packs:
        annotations = _kernel.backend.unpack_each(data, starts, job.keys, False)
    else:
        annotations = [json.loads(bytes(data[at : at + size])) for at, size in zip(starts, sizes[order])]
    for number, annotation in enumerate(annotations, first_id):
        annotation["id"] = number
    return annotations


def _whole(run: Run) -> Piece:
    return Piece(run.path, 0, *cut_run(run, np.empty(0, np.int64))[0].tolist())
