"""`lightcoco subset`, `lightcoco split` and `lightcoco merge`."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

import lightcoco
from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import STANDARD_STREAM
from lightcoco._cli.command import PATH_HELP, Command, say_report

_OUTPUT_HELP = "NAME.json for JSON, or NAME.lightcoco for a store"


def add_commands(commands: Any) -> None:
    summary = "keep, remove or rename categories; keep some images; or repair a file"
    example = "lightcoco subset train.json --category cat --category dog --sample 500 -o pets.json"
    add = Command(commands, "subset", run_subset, summary, example)
    add.value("path", "PATH", PATH_HELP)
    add.value("-o --output", "OUTPUT", _OUTPUT_HELP, required=True)
    add.repeated("--category", "NAME", "a name or id to keep", dest="categories")
    add.repeated("--id", "ID", "an image to keep", dest="image_ids")
    add.value("--ids-from", "FILE", "keep the images that this file lists, one id a line")
    add.number("--sample", "keep N random images of those left")
    add.value("--seed", "N", "of the sample (default: 0)", type=int, default=0)
    add.repeated("--exclude-category", "NAME", "a name or id to remove", dest="exclude_categories")
    add.repeated("--rename", "OLD=NEW", "rename a category, or join it to the one named NEW", type=_renaming)
    add.flag("--repair", "mend what has one meaning, losing no label")
    add.flag("--drop-invalid", "mend errors, or else remove what is broken")
    add.repeated("--drop", "KIND", "remove the records with a finding")
    add.flag("--renumber", "give new ids to annotations that share one")
    add.repeated("--ignore", "KIND", "a finding to leave as it is")
    add.json()

    example = "lightcoco split all.json train.json=0.9 val.json=0.1"
    add = Command(commands, "split", run_split, "deal the images out into parts, at random", example)
    add.value("path", "PATH", PATH_HELP)
    add.value("parts", "OUTPUT=FRACTION", _OUTPUT_HELP, nargs="+", type=_part)
    add.value("--seed", "N", "default: 0", type=int, default=0)
    add.value("--group-by", "KEY", "keep images with an equal value together (default: videos and sequences)")
    add.flag("--ungrouped", "let a video or a file be in several parts")
    add.json()

    summary = "join datasets, matching categories by name and renumbering ids that collide"
    add = Command(commands, "merge", run_merge, summary, "lightcoco merge monday.json tuesday.json -o week.json")
    add.value("paths", "PATH", PATH_HELP, nargs="+")
    add.value("-o --output", "OUTPUT", _OUTPUT_HELP, required=True)
    add.repeated("--prefix", "FOLDER", "for each input in turn, what to put before its file names", dest="prefixes")
    add.flag("--same-folder", "a name in two inputs is one picture: list it again")
    add.flag("--same-videos", "a video or track id means the same in every input")
    add.flag("--same-images", "add the later inputs' annotations or results to the first's images")
    add.value("--min-score", "S", "leave out annotations with a lower score", type=float)
    add.json()


def run_subset(ids_from: str | None, rename: list[tuple[str, str]] | None, as_json: bool, **options: Any) -> None:
    from lightcoco._places.downloads import read_named

    if ids_from:
        listed = read_named(ids_from).decode("utf-8-sig", "replace").splitlines()
        options["image_ids"] = [*(options["image_ids"] or ()), *filter(None, map(str.strip, listed))]
    if rename and len(dict(rename)) < len(set(rename)):
        raise LightCocoError("a category is renamed twice. Give each one new name.")
    report = lightcoco.subset(rename=dict(rename) if rename else None, **options)
    lines = [
        f"  {change}: {kind} ({count:,})"
        for change in ("repaired", "trimmed", "dropped")
        for kind, count in report.get(change, {}).items()
    ]
    lines += [f"  new ids for {count:,} {table}" for table, count in report.get("renumbered", {}).items() if count]
    _say_written(report, lines, as_json)


def run_split(parts: list[tuple[str, float]], as_json: bool, **options: Any) -> None:
    if len(dict(parts)) < len(parts):
        raise LightCocoError("an output is named twice. Give each part its own name.")
    reports = lightcoco.split(outputs=dict(parts), **options)
    lines = [f"  images with an equal {key} stay together" for key in reports[0].get("grouped_by", ())]
    _say_written(reports, lines, as_json)


def run_merge(as_json: bool, **options: Any) -> None:
    report = lightcoco.merge(**options)
    changes = f"  new ids for {_counts(report['renumbered'])}: see {report['mapping']}"
    _say_written(report, [] if "records" in report else [changes], as_json)


def _part(text: str) -> tuple[str, float]:
    name, _, fraction = text.rpartition("=")
    try:
        return name, float(fraction)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a fraction, such as val.json=0.1") from None


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise argparse.ArgumentTypeError(f"{text!r} is not an old name and a new one, such as truck=car")
    return old, new


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _say_written(report: Any, details: list[str], as_json: bool) -> None:
    parts, lines = report if isinstance(report, list) else [report], []
    for part in parts:
        counts = {name: part[name] for name in ("images", "annotations", "categories")}
        lines.append(f"Wrote {part['path']}: {_counts({'items': part['images']} if 'records' in part else counts)}")
    has_data_on_stdout = any(part["path"] == STANDARD_STREAM for part in parts)
    with redirect_stdout(sys.stderr if has_data_on_stdout else sys.stdout):
        say_report(report, lines + details, as_json)
