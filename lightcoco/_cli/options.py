"""What the commands' parsers share."""

from __future__ import annotations

import argparse
import re
from typing import Any, Callable, Optional

Run = Callable[[argparse.Namespace], Optional[int]]

PATH_HELP = "a store, or an annotation file (converted first if need be); a path, a URL or -"


def add_command(commands: Any, name: str, run: Run, summary: str, example: str) -> argparse.ArgumentParser:
    """`run` returns the exit status, or None for 0."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or each new option could break a script that abbreviates an old one
    )
    parser.set_defaults(run=run)
    return parser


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
