"""`lightcoco info`."""

from __future__ import annotations

import argparse
from typing import Any

from lightcoco._cli.options import PATH_HELP, add_command
from lightcoco._cli.output import megabytes, say, say_json

_LISTED, _BAR = 100, 24


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "info", run, "describe a dataset", "lightcoco info train.json --plot train.png")
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--plot", metavar="FILE", help="draw the histograms, as .png, .svg or .pdf")
    what.add_argument("--id", metavar="ID", help="print this image's record, with its annotations, as JSON")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(options: argparse.Namespace) -> None:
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

    largest = sorted(categories, key=lambda category: -category["annotations"])[:_LISTED]
    if largest:
        say(f"  {'id':>8}  {'name':24} {'images':>10} {'annotations':>12}")
    for each in largest:
        bar = "#" * -(-_BAR * each["annotations"] // max(largest[0]["annotations"], 1))
        names = f"{one_line(each['id'], 20):>8}  {one_line(each['name'], 24):24}"
        say(f"  {names} {each['images']:10,} {each['annotations']:12,}  {bar}".rstrip())
    if len(categories) > _LISTED:
        say(f"  and {len(categories) - _LISTED:,} smaller ones, which --json lists")
