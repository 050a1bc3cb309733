"""Printing text that may come from a user's file."""

from __future__ import annotations

import json
import sys
from typing import Any

from lightcoco._base.errors import LightCocoError, printable


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_error(error: Exception) -> None:
    is_bare = isinstance(error, OSError) and not isinstance(error, LightCocoError) and error.filename is not None
    text = f"{error.filename}: {error.strerror}." if is_bare else error  # type: ignore[attr-defined]
    print(f"lightcoco: error: {printable(text)}", file=sys.stderr)


def say_json(report: Any) -> None:
    print(json.dumps(report, indent=2))


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:,.1f} kB"
