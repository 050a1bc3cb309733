"""Everything that will break or silently harm training, in one report."""

from __future__ import annotations

import logging
from collections import defaultdict
from typing import Any, Iterable

from lightcoco._base.errors import LightCocoError, printable, shown
from lightcoco._base.findings import Finding
from lightcoco._base.paths import PathLike
from lightcoco._open import open_store
from lightcoco._store.hazards import find_hazards
from lightcoco._store.reader import Store
from lightcoco._tools.shapes import refuse_items, require_pictures
from lightcoco._tools.validate.encodings import guess_voc_size
from lightcoco._tools.validate.faults import ERRORS, HAZARDS, WARNINGS, Faults
from lightcoco._tools.validate.indexed import check_index
from lightcoco._tools.validate.parsed import check_records
from lightcoco._tools.validate.pictures import check_files, require_root

logger = logging.getLogger("lightcoco")


def validate(
    path: PathLike, *, images: PathLike | None = None, voc_size: int | None = None, ignore: Iterable[str] = ()
) -> dict[str, Any]:
    """Check a dataset, and return what `lightcoco validate --json` prints. Findings are reported, not raised.

    Args:
        path: A store or an annotation file.
        images: The folder that file names are relative to. If given, each file's presence and size are checked.
        voc_size: The greatest code that `rec` may hold. By default, the code that words are padded with.
        ignore: Kinds of finding to leave out of the report.
    """
    if images is not None:
        require_root(images)
    store = open_store(path)
    if store.is_items:
        logger.warning(
            "lightcoco: %s has one record for each item, so only its JSON is checked.", printable(store.path)
        )
    findings = [] if store.is_items else examine(store, images, voc_size, ignore)[0]
    errors = [_entry(each, "error") for each in findings if each.kind not in WARNINGS]
    warnings = [_entry(each, "warning") for each in findings if each.kind in WARNINGS]
    return {"store": str(store.path), "errors": len(errors), "warnings": len(warnings), "findings": errors + warnings}


def examine(
    store: Store, images: PathLike | None = None, voc_size: int | None = None, ignore: Iterable[str] = ()
) -> tuple[list[Finding], dict[str, Faults]]:
    """The findings, and for each kind but those in HAZARDS, the positions of the records that have it."""
    refuse_items(store, "check the records")
    if images is not None:
        require_pictures(store, "check image files")
    ignored = {ignore} if isinstance(ignore, str) else set(ignore)
    if unknown := ignored - {*ERRORS, *WARNINGS, *HAZARDS}:
        raise LightCocoError(f"no kind of finding is called {shown(unknown.pop())}. Name it as `validate` prints it.")
    found = [*check_index(store), *check_records(store, guess_voc_size(store) if voc_size is None else voc_size)]
    if images is not None:
        found += check_files(store, images)
    faults: dict[str, Faults] = defaultdict(Faults)
    for kind, tally in found:
        faults[kind].include(tally)
    findings = find_hazards(store)
    findings += [tally.finding(kind, ERRORS.get(kind) or WARNINGS[kind]) for kind, tally in faults.items()]
    return [each for each in findings if each.count and each.kind not in ignored], faults


def _entry(finding: Finding, level: str) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "level": level,
        "count": finding.count,
        "examples": finding.examples,
        "message": finding.message,
    }
