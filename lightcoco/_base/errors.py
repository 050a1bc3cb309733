"""The exceptions that lightcoco raises, and how values from a file appear in them."""

from __future__ import annotations

import reprlib


class LightCocoError(Exception):
    """Base of every error that lightcoco raises about files, stores and records."""


class SourceError(LightCocoError):
    """An annotation file is missing, is not COCO-style JSON, or is past a limit."""


class StoreError(LightCocoError):
    """A store is missing, damaged, too new, or cannot be written."""


class RecordError(LightCocoError):
    """A store holds records that the chosen format cannot serve."""


_SHORT = reprlib.Repr()
_SHORT.maxstring = 80


def shown(value: object) -> str:
    """A value from a user's file, shortened and with control characters escaped."""
    return _SHORT.repr(value)
