"""The exceptions that lightcoco raises, and how values from a file appear in them."""

from __future__ import annotations

import reprlib

from lightcoco._base.urls import scrubbed


class LightCocoError(Exception):
    """Base of every error that lightcoco raises about files, stores and records."""

    def __str__(self) -> str:
        return scrubbed(super().__str__())


class SourceError(LightCocoError):
    """An annotation file is missing, is not COCO-style JSON, or is past a limit."""


class StoreError(LightCocoError):
    """A store is missing, damaged, too new, or cannot be written."""


class RecordError(LightCocoError):
    """A store holds records that the chosen format cannot serve."""


class OutputError(LightCocoError, OSError):
    """A file cannot be written."""

    def __str__(self) -> str:
        return f"{self.filename}: cannot write it: {self.strerror}. Make room, or choose another output."


_SHORT = reprlib.Repr()
_SHORT.maxstring = 80


def shown(value: object) -> str:
    """A value from a user's file, shortened and with control characters escaped."""
    return _SHORT.repr(value)


def printable(text: object) -> str:
    """Control characters as escapes, so that a name can neither drive the terminal nor start a line of its own."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
