"""`lightcoco info`, `lightcoco validate` and `lightcoco show`."""

from __future__ import annotations

import logging
from typing import Any, Iterator

import lightcoco
from lightcoco._base.log import logger, size_text
from lightcoco._base.urls import without_secrets
from lightcoco._cli.command import PATH_HELP, Command, say_report

_MOST_CATEGORIES, _BAR_WIDTH = 100, 24
_PER_IMAGE = "per image    min {min:,}, median {median:g}, mean {mean:,.1f}, max {max:,} annotations"
_BOXES = "boxes        {small:,} small (under 32x32), {medium:,} medium, {large:,} large (from 96x96)"


def add_commands(commands: Any) -> None:
    add = Command(commands, "info", run_info, "describe a dataset", "lightcoco info train.json --plot train.png")
    add.value("path", "PATH", PATH_HELP)
    add.value("--plot", "FILE", "draw the histograms, as .png, .svg or .pdf")
    add.value("--id", "ID", "print only this image's record, with its annotations, as JSON", dest="image_id")
    add.json()

    summary = "find what will break or harm training; the exit status is 1 on errors"
    add = Command(commands, "validate", run_validate, summary, "lightcoco validate train.json --images train2017")
    add.value("path", "PATH", PATH_HELP)
    add.value("--images", "ROOT", "also check that each image file is there, at its size")
    add.number("--voc-size", "the config's VOC_SIZE (default: rec's padding)")
    add.repeated("--ignore", "KIND", "leave out")
    add.json()

    example = "lightcoco show train.json --images train2017 --sample 12 -o sheet.png"
    add = Command(commands, "show", run_show, "draw images with their annotations as a contact sheet", example)
    add.value("path", "PATH", PATH_HELP)
    add.value("-o --output", "FILE", ".png or .jpg", required=True)
    add.value("--images", "ROOT", "the folder of the image files (default: draw on grey)")
    add.repeated("--id", "ID", "an image to draw", dest="image_ids")
    add.number("--sample", "without --id, draw N random images (default: 9)")
    add.repeated("--category", "NAME", "a name or id to draw", dest="categories")
    add.value("--seed", "N", "of the sample (default: 0)", type=int, default=0)
    add.number("--voc-size", "96 or 37: the alphabet of rec (default: its padding)")
    add.json()


def run_info(as_json: bool, **options: Any) -> None:
    report = lightcoco.info(**options)
    say_report(report, _description(report), as_json or options["image_id"] is not None)


def _description(report: dict[str, Any]) -> Iterator[str]:
    from lightcoco._tools.figures import one_line

    yield f"store        {report['store']} ({size_text(report['size'], 'MB')}, compression {report['compression']})"
    yield f"source       {report['source']['path']} ({size_text(report['source']['size'], 'MB')})"
    for table, label in (("images", report["records"]), ("annotations", "annotations")):
        total, fields = report[table]["count"], report[table]["fields"]
        names = ", ".join(name if count == total else f"{name} (in {count:,})" for name, count in fields.items())
        yield f"{label:12} {total:,}: {names}"
        if label == "items":  # each is whole in itself, so there is no more to count
            return
    counts, categories = report["annotations_per_image"], report["categories"]
    if counts["histogram"]:
        yield _PER_IMAGE.format(**counts)
    if counts["min"] == 0:
        yield f"             {counts['histogram'][0][1]:,} images have none"
    if report["box_sizes"]["histogram"]:
        yield _BOXES.format(**report["box_sizes"])
    yield f"categories   {len(categories):,}"
    largest = sorted(categories, key=lambda category: -category["annotations"])[:_MOST_CATEGORIES]
    if largest:
        yield f"  {'id':>8}  {'name':24} {'images':>10} {'annotations':>12}"
    for each in largest:
        bar = "#" * -(-_BAR_WIDTH * each["annotations"] // max(largest[0]["annotations"], 1))
        names = f"{one_line(each['id'], 20):>8}  {one_line(each['name'], 24):24}"
        yield f"  {names} {each['images']:10,} {each['annotations']:12,}  {bar}".rstrip()
    if len(categories) > _MOST_CATEGORIES:
        yield f"  and {len(categories) - _MOST_CATEGORIES:,} smaller ones, which --json lists"


def run_validate(as_json: bool, **options: Any) -> int:
    logger.addFilter(_is_not_a_finding)  # a conversion's warnings are all in the report
    try:
        report = lightcoco.validate(**options)
    finally:
        logger.removeFilter(_is_not_a_finding)
    lines = []
    for finding in report["findings"]:
        lines.append("{level}: {kind} ({count:,}): {message}.".format(**finding))
        lines += [f"    {example}" for example in finding["examples"]]
    counts = (f"{report[level]} {level[:-1] if report[level] == 1 else level}" for level in ("errors", "warnings"))
    say_report(report, [*lines, f"{without_secrets(options['path'])}: {', '.join(counts)}"], as_json)
    return 1 if report["errors"] else 0


def _is_not_a_finding(record: logging.LogRecord) -> bool:
    return not hasattr(record, "finding")


def run_show(as_json: bool, **options: Any) -> None:
    report = lightcoco.show(**options)
    lines = [f"Wrote {report['path']}: {len(report['image_ids'])} images"]
    if unreadable := report["unreadable"]:
        lines.append(f"  warning: {len(unreadable)} are drawn on grey, as files such as {unreadable[0]} cannot be read")
    say_report(report, lines, as_json)
