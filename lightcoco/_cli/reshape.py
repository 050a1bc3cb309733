"""`lightcoco subset`, `lightcoco split` and `lightcoco merge`."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

import lightcoco
from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import STANDARD_STREAM
from lightcoco._cli.options import PATH_HELP, add_command, positive_integer
from lightcoco._cli.output import say, say_json

_OUTPUT_HELP = "NAME.json for JSON, or NAME.lightcoco for a store"
_JSON_HELP = "print the report as JSON"


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "subset",
        run_subset,
        "keep, remove or rename categories; keep some images; or repair a file",
        "lightcoco subset train.json --category cat --category dog --sample 500 -o pets.json",
    )
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("-o", "--output", required=True, help=_OUTPUT_HELP)
    parser.add_argument("--category", action="append", metavar="NAME", help="a name or id to keep; may be repeated")
    parser.add_argument("--id", action="append", dest="ids", metavar="ID", help="an image to keep; may be repeated")
    parser.add_argument("--ids-from", metavar="FILE", help="keep the images that this file lists, one id a line")
    parser.add_argument("--sample", type=positive_integer, metavar="N", help="keep N random images of those left")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the sample (default: 0)")
    parser.add_argument(
        "--exclude-category", action="append", metavar="NAME", help="a name or id to remove; may be repeated"
    )
    parser.add_argument(
        "--rename",
        action="append",
        type=_renaming,
        metavar="OLD=NEW",
        help="rename a category, or join it to the one named NEW; may be repeated",
    )
    parser.add_argument("--repair", action="store_true", help="mend what has one meaning, losing no label")
    parser.add_argument("--drop-invalid", action="store_true", help="mend errors, or else remove what is broken")
    parser.add_argument(
        "--drop", action="append", default=[], metavar="KIND", help="remove the records with a finding; may be repeated"
    )
    parser.add_argument("--renumber", action="store_true", help="give new ids to annotations that share one")
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="KIND", help="a finding to leave as it is; may be repeated"
    )
    parser.add_argument("--json", action="store_true", help=_JSON_HELP)

    parser = add_command(
        commands,
        "split",
        run_split,
        "deal the images out into parts, at random",
        "lightcoco split all.json train.json=0.9 val.json=0.1",
    )
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("parts", nargs="+", type=_part, metavar="OUTPUT=FRACTION", help=_OUTPUT_HELP)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--group-by", metavar="KEY", help="keep images with an equal value together (default: videos and sequences)"
    )
    parser.add_argument("--ungrouped", action="store_true", help="let a video or a file be in several parts")
    parser.add_argument("--json", action="store_true", help=_JSON_HELP)

    parser = add_command(
        commands,
        "merge",
        run_merge,
        "join datasets, matching categories by name and renumbering ids that collide",
        "lightcoco merge monday.json tuesday.json -o week.json",
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help=PATH_HELP)
    parser.add_argument("-o", "--output", required=True, help=_OUTPUT_HELP)
    parser.add_argument(
        "--prefix", action="append", metavar="FOLDER", help="put before an input's file names; give one for each input"
    )
    parser.add_argument("--same-folder", action="store_true", help="a name in two inputs is one picture: list it again")
    parser.add_argument("--same-videos", action="store_true", help="a video or track id means the same in every input")
    parser.add_argument(
        "--same-images", action="store_true", help="add the later inputs' annotations or results to the first's images"
    )
    parser.add_argument("--min-score", type=float, metavar="S", help="leave out annotations with a lower score")
    parser.add_argument("--json", action="store_true", help=_JSON_HELP)


def run_subset(options: argparse.Namespace) -> None:
    from lightcoco._places.downloads import read_named

    ids = options.ids
    if options.ids_from:
        lines = read_named(options.ids_from).decode("utf-8-sig", "replace").splitlines()
        ids = [*(ids or ()), *filter(None, map(str.strip, lines))]
    if options.rename and len(dict(options.rename)) < len(set(options.rename)):
        raise LightCocoError("a category is renamed twice. Give each one new name.")
    report = lightcoco.subset(
        options.path,
        options.output,
        categories=options.category,
        image_ids=ids,
        sample=options.sample,
        seed=options.seed,
        exclude_categories=options.exclude_category,
        rename=options.rename and dict(options.rename),
        repair=options.repair,
        drop_invalid=options.drop_invalid,
        drop=options.drop,
        ignore=options.ignore,
        renumber=options.renumber,
    )
    changes = [
        f"  {change}: {kind} ({count:,})"
        for change in ("repaired", "trimmed", "dropped")
        for kind, count in report.get(change, {}).items()
    ]
    renumbered = [f"  new ids for {count:,} {table}" for table, count in report.get("renumbered", {}).items() if count]
    _print(report, [_written(report), *changes, *renumbered], options)


def run_split(options: argparse.Namespace) -> None:
    outputs = dict(options.parts)
    if len(outputs) < len(options.parts):
        raise LightCocoError("an output is named twice. Give each part its own name.")
    reports = lightcoco.split(
        options.path, outputs, seed=options.seed, group_by=options.group_by, ungrouped=options.ungrouped
    )
    groups = [f"  images with an equal {key} stay together" for key in reports[0].get("grouped_by", ())]
    _print(reports, [*map(_written, reports), *groups], options)


def run_merge(options: argparse.Namespace) -> None:
    report = lightcoco.merge(
        options.paths,
        options.output,
        prefixes=options.prefix,
        same_folder=options.same_folder,
        same_videos=options.same_videos,
        same_images=options.same_images,
        min_score=options.min_score,
    )
    changes = f"  new ids for {_counts(report['renumbered'])}: see {report['mapping']}"
    _print(report, [_written(report)] if "records" in report else [_written(report), changes], options)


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


def _written(report: dict[str, Any]) -> str:
    counts = {name: report[name] for name in ("images", "annotations", "categories")}
    if "records" in report:
        counts = {report["records"]: report["images"]}
    return f"Wrote {report['path']}: {_counts(counts)}"


def _print(report: Any, lines: list[str], options: argparse.Namespace) -> None:
    parts = report if isinstance(report, list) else [report]
    has_data_on_stdout = any(part["path"] == STANDARD_STREAM for part in parts)
    with redirect_stdout(sys.stderr if has_data_on_stdout else sys.stdout):
        if options.json:
            say_json(report)
        else:
            say(*lines)
