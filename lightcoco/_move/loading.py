"""`json.load` and `json.loads` through the kernel, which gives the same lists and dicts in less memory and time.

It reads a file in pieces, and makes equal strings and numbers one object. Lists and dicts are never shared. Python's
own parser is what it must equal, and what does the work whenever it gives up:

    load_json(pieces, scan_once, is_common)   a tuple of the value, or an empty one if the text is invalid or unusual.
                                              Texts that are `is_common` share values with one another too
    forget_loaded()                           empties their table of values

`lightcoco run` imports this at start-up, so it imports more than the standard library only when it is needed.
"""

from __future__ import annotations

import copy
import gc
import io
import json
import os
import stat
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Iterator

from lightcoco._base.patching import divert, replaced
from lightcoco._base.stock_json import ScannerHook, changed_defaults, is_json_unpatched, pythons_scanner

if TYPE_CHECKING:
    from lightcoco._base.paths import PathLike

LARGE = 4 << 20  # bytes of a file, or characters of a text. Parsed, that is about the least heap that is moved
PIECE = 1 << 16
_USUAL_HEAP_FOR_EACH_BYTE = 2  # of JSON. Annotations take 1.5 to 3
_MOST_HEAP_FOR_EACH_BYTE = 5  # for turns. Short records of unique values take more than annotations

_json: Any = json  # for its private names
_uncollected_bytes = 0  # of JSON that was loaded since this module last ran the collector


def load(path: PathLike) -> Any:
    """What `json.load(open(path, "rb"))` gives, in less memory and time. Equal strings and numbers are one object."""
    with open(path, "rb") as file:
        return _load_file(file) if _is_large_and_usual(file) else json.load(file)


def install(is_left: Callable[[Any], bool]) -> None:
    """From now on, large loads use the kernel, unless `is_left` says so of the file's name, or of None for a text.

    Both functions stay the objects that they were. The hook for texts is below `json.loads` and its decoder, so any
    option or patch of those works as it did.
    """

    def around(original: Any) -> Any:
        diverted = json.load

        def load(*arguments: Any, **named: Any) -> Any:
            named = {**changed_defaults(diverted), **named}
            file: Any = arguments[0] if arguments else named.get("fp")
            if len(arguments) + len(named) == 1 and _is_large_and_usual(file) and not is_left(file.name):
                return _load_file(file)
            return original(*arguments, **named)

        return load

    def load_text(*arguments: Any) -> Any:
        return () if is_left(None) else _backend().load_json(*arguments)

    if is_json_unpatched():
        divert(json.load, around)
        decoder = _json._default_decoder
        decoder.scan_once = ScannerHook(_scan, decoder.scan_once, load_text, LARGE)


@contextmanager
def of_every_text() -> Iterator[None]:
    """Within the block, small texts use the kernel too, and share values with one another, as JSON Lines need."""

    def around(scan_once: Any) -> Any:
        pythons = pythons_scanner()
        load_text = scan_once.args[1] if type(scan_once) is ScannerHook else _backend().load_json
        return ScannerHook(_scan, pythons, load_text, 1) if pythons else scan_once

    forget()
    try:
        with replaced(_json._default_decoder, "scan_once", around):
            yield
    finally:
        forget()


def forget() -> None:
    """The few values that the table holds would keep most of a dropped load's memory from the system."""
    _backend().forget_loaded()


def _backend() -> Any:
    from lightcoco._kernel import backend

    return backend


def _size_of(file: Any) -> int:
    """Of an ordinary file from `open` that is at its start, and so can be read again. Otherwise 0."""
    layers = [file]
    if type(file) is io.TextIOWrapper:
        layers.append(file.buffer)
    if type(layers[-1]) in (io.BufferedReader, io.BufferedRandom):
        layers.append(layers[-1].raw)
    if type(layers[-1]) is not io.FileIO or any(callable(value) for each in layers for value in vars(each).values()):
        return 0
    try:
        status = os.fstat(file.fileno())
        # The buffer is asked first, since `tell` disturbs the decoder of a text file that has been read from.
        is_at_start = stat.S_ISREG(status.st_mode) and getattr(file, "buffer", file).tell() == 0 and file.tell() == 0
        return status.st_size if is_at_start and file.readable() else 0
    except (OSError, ValueError):  # it is closed, or a loop over its lines has begun
        return 0


def _is_large_and_usual(file: Any) -> bool:
    return _size_of(file) >= LARGE and is_json_unpatched()


def _load_file(file: Any) -> Any:
    """The file itself decodes its text, and translates its newlines."""
    pieces = iter(partial(file.read, PIECE), "" if type(file) is io.TextIOWrapper else b"")
    with _large_load(repr(file.name), _size_of(file)):
        with suppress(UnicodeError):  # it would give a position in one piece
            if loaded := _backend().load_json(pieces, pythons_scanner(), False):
                return loaded[0]
        file.seek(0)
        unhooked = copy.copy(_json._default_decoder)  # or the kernel would try again
        unhooked.scan_once = pythons_scanner()
        return _json.loads(file.read(), cls=lambda: unhooked)


def _scan(scan_once: Any, load_json: Any, least: int, text: str, start: int) -> tuple[Any, int]:
    """As a decoder's `scan_once`, which gives a value and where it ends. Texts of `least` characters try the kernel."""
    if start or type(text) is not str or len(text) < least:
        return scan_once(text, start)
    if len(text) < LARGE:
        return _with_end(load_json((text,), scan_once, True), text) or scan_once(text, 0)
    with _large_load("a JSON text", len(text)):
        pieces = (text[at : at + PIECE] for at in range(0, len(text), PIECE))
        return _with_end(load_json(pieces, scan_once, False), text) or scan_once(text, 0)


def _with_end(loaded: tuple[Any, ...], text: str) -> Any:
    """The value and where it ends, or the empty tuple if the kernel gave up."""
    end = len(text)
    while loaded and text[end - 1] in " \t\n\r":
        end -= 1
    return loaded and (loaded[0], end)


@contextmanager
def _large_load(name: str, size: int) -> Iterator[None]:
    from lightcoco._move import heap, job, turns  # not at start-up. Two of them import this module

    # Python collects whenever a load has grown the heap by a quarter, which frees earlier loads that a cycle holds.
    global _uncollected_bytes
    if gc.isenabled() and _USUAL_HEAP_FOR_EACH_BYTE * _uncollected_bytes > heap.size() / 4:
        _uncollected_bytes = 0
        gc.collect()
    _uncollected_bytes += size
    with turns.turn_to_load(name, _MOST_HEAP_FOR_EACH_BYTE * size), heap.collector_paused():
        job.met(job.SERVED)
        yield
        # The collector would go through the new objects once for each generation. This puts all in the oldest.
        if not heap.is_frozen():
            gc.freeze()
            gc.unfreeze()
