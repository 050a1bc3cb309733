"""Mending the records that `validate` finds fault with. menders.py knows how to mend each kind."""

from __future__ import annotations

import copy
import shutil
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Collection

import numpy as np

from lightcoco._base.errors import LightCocoError
from lightcoco._base.outputs import naming
from lightcoco._base.scratch import scratch_in
from lightcoco._store.block import Block, Record
from lightcoco._store.manifest import TABLES
from lightcoco._store.reader import Store
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.menders import Mender, Menders
from lightcoco._tools.reshape.rewrite import Rewrite, block_slice, marked_batches, marked_records, writing
from lightcoco._tools.validate.faults import Faults
from lightcoco._tools.validate.validate import Examination, examine

_MOST_ROUNDS = 8  # the longest chain of faults that hide one another has five


class Mending(ExitStack):
    """Rounds of `validate` and mending, until one has nothing to do. Each writes a temporary store in `folder`.

    One fault can hide another: a mask's size is checked only once its `image_id` matches. And no part of a record is
    cut away while a repair may still save it. No record is dropped or moved here.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self.repaired: Counter[str] = Counter()
        self.trimmed: Counter[str] = Counter()

    def run(
        self, original: Store, repair: Collection[str], trim: Collection[str], ignore: Collection[str]
    ) -> tuple[Store, Examination]:
        """Returns the mended dataset, which lasts as long as this object is open, and what is still wrong with it."""
        store, found = original, examine(original, ignore=ignore)
        # One object without a mask stops a training on masks, so a file that has none such must not gain one.
        needs_masks = "missing-mask" not in {*ignore, *found.findings}
        for _ in range(_MOST_ROUNDS):
            rewrite, menders = Rewrite(store), Menders(store, found.usual, needs_masks)
            if not (
                _plan(rewrite, found, menders.repairs, repair, self.repaired)
                or _plan(rewrite, found, menders.trims, trim, self.trimmed)
            ):
                return store, found
            with naming(self._folder), writing(original.access) as writer:
                path = self.enter_context(scratch_in(self._folder)) / "mended.lightcoco"
                rewrite.write(writer, path, "subset")
            if store is not original:
                shutil.rmtree(store.folder.parent)
            store = _Mended.open(path)
            vars(store)["original"] = original
            found = examine(store, ignore=ignore)
        raise LightCocoError(
            f"{original.path}: mending does not end. Leave out one of {', '.join(found.findings)} with --ignore."
        )


class _Mended(Store):
    """A temporary store, which messages call by the user's name for the dataset."""

    original: Store

    @property
    def path(self) -> Path:
        return self.original.path


def _plan(
    rewrite: Rewrite, found: Examination, menders: dict[str, Mender], kinds: Collection[str], counts: Counter[str]
) -> bool:
    """Add to `rewrite` what the menders can do, and tell whether that is anything. `counts` grows as it is written."""
    planned = False
    for kind, mender in menders.items():
        if kind not in kinds or kind not in found.findings:
            continue
        faults = found.faults["orphan-annotation" if kind == "id-types-differ" else kind]
        for table in TABLES:
            planned |= _plan_table(rewrite, table, faults.rows(rewrite.store, table), mender, kind, counts)
        for index in faults.positions["categories"]:
            categories = rewrite.members.setdefault("categories", copy.deepcopy(rewrite.store.categories))
            if isinstance(categories[index], dict) and _mend(categories[index], mender, "categories", index):
                counts[kind] += 1
                planned = True
        if kind == "mixed-id-types":
            references.follow(rewrite, _new_ids(rewrite.store, faults, mender))
    return planned


def _plan_table(
    rewrite: Rewrite, table: str, marks: np.ndarray, mender: Mender, kind: str, counts: Counter[str]
) -> bool:
    def mend(block: Block, rows: np.ndarray, records: list[Record]) -> int:
        places = zip(block_slice(block, table, marks)[rows].tolist(), block.table(table)["position"][rows].tolist())
        return sum(
            _mend(record, mender, table, position)
            for record, (is_marked, position) in zip(records, places)
            if is_marked
        )

    # A trial on copies: a round that would change nothing is not written.
    if not any(mend(*batch) for batch in marked_batches(rewrite.store, table, marks)):
        return False
    rewrite.change(table, lambda *batch: counts.update({kind: mend(*batch)}), marks)
    return True


def _mend(record: Record, mender: Mender, table: str, position: int) -> bool:
    values = mender(record, table, position) or {}
    # Comparing texts tells 1 from 1.0, and finds NaN equal to itself.
    changes = {key: value for key, value in values.items() if key not in record or repr(record[key]) != repr(value)}
    record.update(changes)
    return bool(changes)


def _new_ids(store: Store, faults: Faults, mender: Mender) -> references.NewIds:
    def changes(table: str, records: Any) -> dict[Any, Any]:
        return {each["id"]: values["id"] for each in records if (values := mender(each, table, 0))}

    images = marked_records(store, "images", faults.rows(store, "images"))
    categories = map(store.categories.__getitem__, faults.positions["categories"])
    return {"images": changes("images", images), "categories": changes("categories", categories)}
