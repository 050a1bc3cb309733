"""Telling whether `json` works as Python ships it. If the program has patched it, lightcoco replaces no load."""

from __future__ import annotations

import json
from functools import partial
from types import FunctionType
from typing import Any

_SCANNER_SETTINGS = {
    "strict": True,
    "object_hook": None,
    "object_pairs_hook": None,
    "parse_float": float,
    "parse_int": int,
}

_json: Any = json  # for its private names


class ScannerHook(partial):
    """lightcoco's own replacement of a decoder's `scan_once`. Its first argument is the scanner below it."""


def is_json_unpatched() -> bool:
    """Whether `json.load` gives what Python's own gives. lightcoco's hooks do not count as patches."""
    decoder = _json._default_decoder
    functions = [json.load, json.loads, json.detect_encoding]
    methods = [getattr(getattr(decoder, name, None), "__func__", None) for name in ("decode", "raw_decode")]
    return (
        all(type(each) is FunctionType and each.__globals__ is vars(json) for each in functions)
        and all(type(each) is FunctionType and each.__globals__ is vars(json.decoder) for each in methods)
        and not changed_defaults(json.load)
        and pythons_scanner() is not None
    )


def changed_defaults(load: Any) -> dict[str, Any]:
    """A program may set an option for all calls through `json.load.__kwdefaults__`."""
    return {name: value for name, value in load.__kwdefaults__.items() if value and not name.startswith("_")}


def pythons_scanner() -> Any:
    """The default decoder's scanner without our hooks. None unless it is Python's, with the default settings."""
    scanner: Any = getattr(_json._default_decoder, "scan_once", None)
    while type(scanner) is ScannerHook:
        scanner = scanner.args[0]
    is_pythons = type(scanner) is _json.scanner.c_make_scanner
    is_usual = is_pythons and all(getattr(scanner, name) is usual for name, usual in _SCANNER_SETTINGS.items())
    return scanner if is_usual else None
