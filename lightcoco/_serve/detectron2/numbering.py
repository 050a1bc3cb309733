"""The class numbers in records that can no longer be renumbered, which the metadata must therefore agree with."""

from __future__ import annotations

import hashlib
import os
from typing import Any, Iterable, Mapping, NamedTuple

from lightcoco._serve.records.dataset import LightCocoDataset
from lightcoco._serve.records.detection import THING_IDS, FrameworkFormat, contiguous_ids
from lightcoco._serve.records.lvis import LvisFormat
from lightcoco._serve.records.panoptic import STUFF_IDS, PanopticFormat


class Numbering(NamedTuple):
    file: bytes  # its `_key`
    mappings: dict[str, dict[Any, int]]  # by their keys in the metadata


def numbering_of(dataset: LightCocoDataset) -> Numbering:
    format, mappings = dataset._format, {}
    if isinstance(format, PanopticFormat):
        mappings = {THING_IDS: dict(format.things), STUFF_IDS: dict(format.stuff)}
    elif isinstance(format, LvisFormat) and format.class_ids is None:
        mappings = {THING_IDS: {each: each - 1 for each in contiguous_ids(dataset._store)}}
    elif isinstance(format, FrameworkFormat):
        mappings = {THING_IDS: dict(format.class_ids or contiguous_ids(dataset._store))}
    return Numbering(_key(dataset._source or dataset.path), mappings)


def require_agreement(name: str, metadata: Mapping[str, Any], numberings: Iterable[Numbering], advice: str) -> None:
    for numbering in numberings:
        for key, numbers in numbering.mappings.items():
            for category, wanted in (metadata.get(key) or {}).items():
                if numbers.get(category, wanted) != wanted:
                    raise ValueError(
                        f"the {key} of dataset {name!r} makes category {category!r} class {wanted}, but it is class "
                        f"{numbers[category]} in {advice}"
                    )


def way_back(name: str, json_file: Any, numberings: Iterable[Numbering]) -> dict[Any, int] | None:
    """The mapping that an evaluator of `json_file` needs. Without one it takes classes for category ids."""
    renumbered = [each for each in numberings if any(a != b for a, b in each.mappings.get(THING_IDS, {}).items())]
    for numbering in renumbered:
        if numbering.file == _key(json_file):
            return numbering.mappings[THING_IDS]
    if renumbered:
        raise ValueError(
            f"the records of dataset {name!r} come from another file than its json_file, so lightcoco cannot tell "
            f"which category each class is. Set its {THING_IDS}."
        )
    return None


def _key(file: Any) -> bytes:
    """The same for a file and the store beside it. It is a digest, since it may be cached and a URL hold a password."""
    return hashlib.sha256(os.fsencode(os.path.splitext(os.path.abspath(file))[0])).digest()
