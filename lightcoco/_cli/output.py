"""Printing text that may come from a user's file."""

from __future__ import annotations

import json
from typing import Any


def printable(text: str) -> str:
    """Control characters as escapes, so that a name in a file cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def say(text: str = "") -> None:
    print(printable(text))


def say_json(report: Any) -> None:
    print(json.dumps(report, indent=2))


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:,.1f} kB"
