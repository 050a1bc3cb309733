"""Code written for detectron2's lists may edit records in a loop. A LightCocoDataset keeps none, so it says so."""

from __future__ import annotations

import logging
import pickle
from typing import Any, Iterator

from lightcoco._records.dataset import LightCocoDataset

InPlaceOfList = LightCocoDataset  # its name in pickles from lightcoco 0.1

logger = logging.getLogger("lightcoco")

_WATCHED = 1000


def warning_of_edits(records: Iterator[Any]) -> Iterator[Any]:
    for _, record in zip(range(_WATCHED), records):
        before = pickle.dumps(record)
        yield record
        if not _is_unchanged(record, before):
            logger.warning(
                "lightcoco: a loop edits the records of a LightCocoDataset, which does not keep the edits. "
                "Make them in the mapper, or register the file with lightcoco.detectron2, whose lists keep them."
            )
            break
    yield from records


def _is_unchanged(record: Any, before: bytes) -> bool:
    try:
        # Pickles also differ by which objects are shared, so unequal bytes need a second look.
        return pickle.dumps(record) == before or repr(record) == repr(pickle.loads(before))
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
