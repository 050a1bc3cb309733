"""`lightcoco show`."""

from __future__ import annotations

import argparse
from typing import Any

import lightcoco
from lightcoco._cli.options import PATH_HELP, add_command, positive_integer
from lightcoco._cli.output import say, say_json


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "show",
        run,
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


def run(options: argparse.Namespace) -> None:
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
