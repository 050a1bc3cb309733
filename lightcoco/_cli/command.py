"""What the commands share: declaring their options, and printing text that may come from a user's file."""

from __future__ import annotations

import argparse
import json
import re
import sys
from typing import Any, Callable, Iterable

from lightcoco._base.errors import LightCocoError, printable

PATH_HELP = "a store, or an annotation file (converted first if need be); a path, a URL or -"


class Command:
    """`run` gets each option as the keyword that its `dest` names, and returns the exit status, or None for 0."""

    def __init__(self, commands: Any, name: str, run: Callable[..., int | None], summary: str, example: str) -> None:
        self.parser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # or each new option could break a script that abbreviates an old one
        )
        self.parser.set_defaults(run=run)

    def value(self, names: str, metavar: str | None, help: str | None = None, **details: Any) -> None:
        self.parser.add_argument(*names.split(), metavar=metavar, help=help, **details)

    def number(self, name: str, help: str) -> None:
        self.value(name, "N", help, type=positive_integer)

    def repeated(self, name: str, metavar: str, help: str, **details: Any) -> None:
        self.value(name, metavar, f"{help}; may be repeated", action="append", **details)

    def flag(self, name: str, help: str, **details: Any) -> None:
        self.parser.add_argument(name, action="store_true", help=help, **details)

    def json(self) -> None:
        self.flag("--json", "print the report as JSON", dest="as_json")


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def amount(units: dict[str, int]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        for unit, factor in units.items():
            if match := re.fullmatch(rf"(\d+(?:\.\d+)?) ?{unit}|(0)", text, re.IGNORECASE):
                return float(match[1] or 0) * factor
        raise argparse.ArgumentTypeError(f"{text!r} is not a number and one of {', '.join(units)}")

    return parse


_DECIMAL = {"B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
byte_size = amount({**_DECIMAL, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "M": 2**20, "G": 2**30, "T": 2**40})


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_report(report: Any, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        say(*lines)


def say_error(error: Exception) -> None:
    is_bare = isinstance(error, OSError) and not isinstance(error, LightCocoError) and error.filename is not None
    text = f"{error.filename}: {error.strerror}." if is_bare else error  # type: ignore[attr-defined]
    print(f"lightcoco: error: {printable(text)}", file=sys.stderr)
