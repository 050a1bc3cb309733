"""Code written for detectron2's lists may edit records in a loop. A lazy dataset cannot keep that, so it says so."""

from __future__ import annotations

import logging
import pickle
from typing import Any, Iterator

from lightcoco._records.dataset import LightCocoDataset

logger = logging.getLogger("lightcoco")

_WATCHED = 1000


def warning_of_edits(records: Iterator[Any]) -> Iterator[Any]:
    for _, record in zip(range(_WATCHED), records):
        before = pickle.dumps(record)
        yield record
        if not _is_unchanged(record, before):
            logger.warning(
                "lightcoco: a loop edits the records of a lazy dataset, and the dataset does not keep the edits. "
                "Make them in the mapper, or pass --leave NAME to `lightcoco run`."
            )
            break
    yield from records


def _is_unchanged(record: Any, before: bytes) -> bool:
    try:
        # Pickles also differ by which objects are shared, so unequal bytes need a second look.
        return pickle.dumps(record) == before or repr(record) == repr(pickle.loads(before))
    except (pickle.PicklingError, TypeError, AttributeError):
        return False


class InPlaceOfList(LightCocoDataset):
    def __iter__(self) -> Iterator[Any]:
        return warning_of_edits(super().__iter__())
