"""`lightcoco info`, `lightcoco validate` and `lightcoco show`."""

from __future__ import annotations

import argparse
import logging
from typing import Any

import lightcoco
from lightcoco._base.log import logger
from lightcoco._base.urls import without_secrets
from lightcoco._cli.options import PATH_HELP, add_command, positive_integer
from lightcoco._cli.output import megabytes, say, say_json

_MOST_CATEGORIES, _BAR_WIDTH = 100, 24


def add_commands(commands: Any) -> None:
    _add_info(commands)
    _add_validate(commands)
    _add_show(commands)


def _add_info(commands: Any) -> None:
    parser = add_command(commands, "info", run_info, "describe a dataset", "lightcoco info train.json --plot train.png")
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--plot", metavar="FILE", help="draw the histograms, as .png, .svg or .pdf")
    what.add_argument("--id", metavar="ID", help="print this image's record, with its annotations, as JSON")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run_info(options: argparse.Namespace) -> None:
    from lightcoco._tools.inspect.info import info

    report = info(options.path, plot=options.plot, image_id=options.id)
    if options.json or options.id is not None:
        say_json(report)
        return
    say(f"store        {report['store']} ({megabytes(report['size'])}, compression {report['compression']})")
    say(f"source       {report['source']['path']} ({megabytes(report['source']['size'])})")
    for table, label in (("images", report["records"]), ("annotations", "annotations")):
        total, fields = report[table]["count"], report[table]["fields"]
        names = ", ".join(name if count == total else f"{name} (in {count:,})" for name, count in fields.items())
        say(f"{label:12} {total:,}: {names}")
        if label == "items":  # each is whole in itself, so there is no more to count
            return
    counts, sizes = report["annotations_per_image"], report["box_sizes"]
    if counts["histogram"]:
        say("per image    min {min:,}, median {median:g}, mean {mean:,.1f}, max {max:,} annotations".format(**counts))
        if counts["min"] == 0:
            say(f"             {counts['histogram'][0][1]:,} images have none")
    if sizes["histogram"]:
        say(
            "boxes        {small:,} small (under 32x32), {medium:,} medium, {large:,} large (from 96x96)".format(
                **sizes
            )
        )
    say(f"categories   {len(report['categories']):,}")
    _histogram(report["categories"])


def _histogram(categories: list[dict[str, Any]]) -> None:
    from lightcoco._tools.inspect.figures import one_line

    largest = sorted(categories, key=lambda category: -category["annotations"])[:_MOST_CATEGORIES]
    if largest:
        say(f"  {'id':>8}  {'name':24} {'images':>10} {'annotations':>12}")
    for each in largest:
        bar = "#" * -(-_BAR_WIDTH * each["annotations"] // max(largest[0]["annotations"], 1))
        names = f"{one_line(each['id'], 20):>8}  {one_line(each['name'], 24):24}"
        say(f"  {names} {each['images']:10,} {each['annotations']:12,}  {bar}".rstrip())
    if len(categories) > _MOST_CATEGORIES:
        say(f"  and {len(categories) - _MOST_CATEGORIES:,} smaller ones, which --json lists")


def _add_validate(commands: Any) -> None:
    parser = add_command(
        commands,
        "validate",
        run_validate,
        "find what will break or harm training; the exit status is 1 on errors",
        "lightcoco validate train.json --images train2017",
    )
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--images", metavar="ROOT", help="also check that each image file is there, at its size")
    parser.add_argument(
        "--voc-size", type=positive_integer, metavar="N", help="the config's VOC_SIZE (default: rec's padding)"
    )
    parser.add_argument("--ignore", action="append", default=[], metavar="KIND", help="leave out; may be repeated")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run_validate(options: argparse.Namespace) -> int:
    logger.addFilter(_is_not_a_finding)  # a conversion's warnings are all in the report
    try:
        report = lightcoco.validate(
            options.path, images=options.images, voc_size=options.voc_size, ignore=options.ignore
        )
    finally:
        logger.removeFilter(_is_not_a_finding)
    if options.json:
        say_json(report)
    else:
        for finding in report["findings"]:
            say(f"{finding['level']}: {finding['kind']} ({finding['count']:,}): {finding['message']}.")
            for example in finding["examples"]:
                say(f"    {example}")
        counts = (f"{report[level]} {level[:-1] if report[level] == 1 else level}" for level in ("errors", "warnings"))
        say(f"{without_secrets(options.path)}: {', '.join(counts)}")
    return 1 if report["errors"] else 0


def _is_not_a_finding(record: logging.LogRecord) -> bool:
    return not hasattr(record, "finding")


def _add_show(commands: Any) -> None:
    parser = add_command(
        commands,
        "show",
        run_show,
        "draw images with their annotations as a contact sheet",
        "lightcoco show train.json --images train2017 --sample 12 -o sheet.png",
    )
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=".png or .jpg")
    parser.add_argument("--images", metavar="ROOT", help="the folder of the image files (default: draw on grey)")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--id", action="append", dest="ids", metavar="ID", help="an image to draw; may be repeated")
    which.add_argument("--sample", type=positive_integer, metavar="N", help="draw N random images (default: 9)")
    parser.add_argument("--category", action="append", metavar="NAME", help="a name or id to draw; may be repeated")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the sample (default: 0)")
    parser.add_argument(
        "--voc-size", type=positive_integer, metavar="N", help="96 or 37: the alphabet of rec (default: its padding)"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run_show(options: argparse.Namespace) -> None:
    report = lightcoco.show(
        options.path,
        options.output,
        images=options.images,
        image_ids=options.ids,
        sample=options.sample,
        seed=options.seed,
        voc_size=options.voc_size,
        categories=options.category,
    )
    if options.json:
        say_json(report)
        return
    say(f"Wrote {report['path']}: {len(report['image_ids'])} images")
    if unreadable := report["unreadable"]:
        say(f"  warning: {len(unreadable)} are drawn on grey, as files such as {unreadable[0]} cannot be read")
