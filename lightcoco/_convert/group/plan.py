"""Dividing the keys into blocks of even size, from the keys that each run has sampled."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from lightcoco._convert import limits
from lightcoco._convert.limits import Sizes
from lightcoco._convert.scan.runs import Piece, Run, cut_run
from lightcoco._store.manifest import TABLES
from lightcoco._store.writer import Dtypes, narrowest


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


def plan_shards(tables: dict[str, list[Run]], sizes: Sizes) -> Iterator[ShardPlan]:
    runs = [run for table in TABLES for run in tables.get(table, ())]
    if not runs:
        return
    boundaries = _boundaries(runs, min(sizes.block, sizes.shard))
    blocks, per_shard = len(boundaries) + 1, max(sizes.shard // sizes.block, 1)
    images, annotations = (_plan_table(tables.get(table, []), boundaries) for table in TABLES)
    for low in range(0, blocks, per_shard):
        parts = (plan._replace(cuts=plan.cuts[:, low : low + per_shard]) for plan in (images, annotations))
        yield ShardPlan(min(per_shard, blocks - low), *parts)


def common_dtypes(tables: dict[str, list[Run]], categories: int) -> Dtypes:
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
    if weights.max() > 4 * limits.IMAGE_BYTES:  # an estimate; `join` applies the exact limit
        raise Crowded(int(keys[weights.argmax()]))
    blocks = (np.cumsum(weights) - weights) // block_size
    return keys[1:][blocks[1:] != blocks[:-1]]


def _plan_table(runs: list[Run], boundaries: np.ndarray) -> TablePlan:
    cuts = np.empty((len(runs), len(boundaries) + 1, 4), np.int64)
    for index, run in enumerate(runs):
        cuts[index] = cut_run(run, boundaries)
    firsts = np.cumsum([0, *(run.rows for run in runs)]).tolist()
    return TablePlan([(run.path, first) for run, first in zip(runs, firsts)], cuts)
