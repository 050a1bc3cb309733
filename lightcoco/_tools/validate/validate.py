"""Everything that will break or silently harm training, in one report."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterable, NamedTuple

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError, shown
from lightcoco._base.findings import Finding
from lightcoco._base.paths import PathLike
from lightcoco._places.opening import open_store
from lightcoco._store.hazards import find_hazards
from lightcoco._store.reader import Store
from lightcoco._tools.shapes import refuse_items, require_pictures
from lightcoco._tools.validate.conventions import check_conventions
from lightcoco._tools.validate.faults import ERRORS, WARNINGS, Faults
from lightcoco._tools.validate.indexed import check_index
from lightcoco._tools.validate.parsed import RecordChecks
from lightcoco._tools.validate.pictures import check_files, require_root


def validate(
    path: PathLike, *, images: PathLike | None = None, voc_size: int | None = None, ignore: Iterable[str] = ()
) -> dict[str, Any]:
    """Check a dataset, and return what `lightcoco validate --json` prints. Findings are reported, not raised.

    Args:
        path: A store or an annotation file.
        images: The folder that file names are relative to. If given, each file's presence and size are checked.
        voc_size: The config's VOC_SIZE, which words must be padded with. By default, the code that most are.
        ignore: Kinds of finding to leave out of the report.
    """
    if images is not None:
        require_root(images)
    store = open_store(path)
    if store.is_items:
        log.warn(f"{store.path} has one record for each item, so only its JSON is checked.")
    findings = [] if store.is_items else list(examine(store, images, voc_size, ignore).findings.values())
    errors = [_entry(each, "error") for each in findings if each.kind not in WARNINGS]
    warnings = [_entry(each, "warning") for each in findings if each.kind in WARNINGS]
    return {"store": str(store.path), "errors": len(errors), "warnings": len(warnings), "findings": errors + warnings}


class Examination(NamedTuple):
    findings: dict[str, Finding]  # by kind, without those that are ignored
    faults: dict[str, Faults]  # by kind, the records that have it; empty for repeated ids and for `id-types-differ`
    usual: RecordChecks


def examine(
    store: Store, images: PathLike | None = None, voc_size: int | None = None, ignore: Iterable[str] = ()
) -> Examination:
    refuse_items(store, "check the records")
    if images is not None:
        require_pictures(store, "check image files")
    ignored, checks = known_kinds(ignore), RecordChecks(store, voc_size)
    found = [*check_index(store), *checks.run(), *check_conventions(store)]
    if images is not None:
        found += check_files(store, images)
    faults: dict[str, Faults] = defaultdict(Faults)
    for kind, tally in found:
        faults[kind].include(tally)
    # Where the converter's finding has a kind that was checked here, this check is the finer one.
    counted: dict[str, Finding | Faults] = {**{hazard.kind: hazard for hazard in find_hazards(store)}, **faults}
    findings = {
        kind: Finding(kind, each.count, each.examples, message)
        for kind, message in {**ERRORS, **WARNINGS}.items()
        if (each := counted.get(kind)) and kind not in ignored
    }
    return Examination(findings, faults, checks)


def known_kinds(kinds: Iterable[str]) -> set[str]:
    named = {kinds} if isinstance(kinds, str) else set(kinds)
    if unknown := named - {*ERRORS, *WARNINGS}:
        raise LightCocoError(f"no kind of finding is called {shown(unknown.pop())}. Name it as `validate` prints it.")
    return named


def _entry(finding: Finding, level: str) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "level": level,
        "count": finding.count,
        "examples": finding.examples,
        "message": finding.message,
    }
