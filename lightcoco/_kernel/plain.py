"""The kernel's functions in plain Python: what they mean, and what runs where nothing could be compiled.

Its `scan` packs nothing, and leaves every row to the converter's Python.
"""

from __future__ import annotations

import json
import re
import sys
from io import BytesIO
from typing import Any, List, Sequence

import msgspec
import numpy as np

from lightcoco._kernel.layout import KEEP, MAX_DEPTH, MAX_PLACED, PLACE_BITS, ROW, SKIP, SPELLED_KEY, Ending, Pending
from lightcoco._kernel.reference import read_value

_SPACE: Any = re.compile(r"[ \t\r\n]*")
_BROKEN_NUMBER = re.compile(r"-?(0\d|\d+\.(?!\d)|\d+(\.\d+)?[eE](?![+-]?\d))", re.ASCII)
_TAG_TEXT = 9
_DECODER = json.JSONDecoder()
_CHECK_LIST, _CHECK_LINES = (
    msgspec.json.Decoder(List[msgspec.Raw]).decode,
    msgspec.json.Decoder(msgspec.Raw).decode_lines,
)
_WINDOW_BYTES = 1 << 19  # checked at once; numpy is faster while its arrays stay in the processor's cache
_PYTHON_DIGITS = 4300  # Python refuses a longer integer, and msgspec does not notice one
_TOO_MANY_DIGITS = re.compile(rb"(?<!\d)\d{%d}" % _PYTHON_DIGITS)


def scan(
    text: bytes, start: int, stop: int, in_array: bool, is_last_text: bool, role: int, keys: tuple[str, ...]
) -> tuple[int, int, int, bytes, bytes, bytes, bytes, bytes]:
    """Take the element at `start`, and those after it that start before `stop`.

    Returns an Ending; where the next element starts, or where the array ends; about where a fault is; each element's
    start and end as int64; its ROW; the packed records; the keys of each that `keys` lacks, as packed objects; and how
    many records have each of `keys`, as int64. Rows that are Pending.ALL count in neither of the last two.
    """
    letters = text.decode("latin-1")  # a letter for each byte, so that positions are offsets
    spans: list[int] = []
    at, ending, singly_until = start, None, 0
    while ending is None:
        start = at = _SPACE.match(letters, at).end()
        if spans and start >= stop:
            ending = Ending.MORE
            break
        if start >= singly_until:
            bounds = start + _leading_elements(text[start : min(start + _WINDOW_BYTES, stop)], in_array)
            if len(bounds):
                *taken, at = bounds.tolist()
                spans += taken
                continue
            singly_until = start + _WINDOW_BYTES
        end, is_whole = _value_end(text, letters, start)
        at = _SPACE.match(letters, end).end() if is_whole else end
        closes = letters[at : at + 1] == ("]" if in_array else "")
        is_whole &= (closes or letters[at : at + 1] == ",") if in_array else (not closes or is_last_text)
        if _is_too_deep(text[start:end]):
            ending = Ending.TOO_DEEP
        elif not is_whole:
            ending = Ending.STUCK
        else:
            spans += start, end
            start = at = at + in_array
            ending = Ending.CLOSED if closes else None
    rows = np.zeros(len(spans) // 2 if role else 0, ROW)
    rows["pending"] = Pending.ALL
    return ending, start, at, np.array(spans, np.int64).tobytes(), rows.tobytes(), b"", b"", bytes(8 * SPELLED_KEY)


def _leading_elements(text: bytes, in_array: bool) -> np.ndarray:
    """The start and end of each element that another follows in `text`, and then the start of that last one.

    Brackets tell where they are, and msgspec checks them all in one call. The result is empty unless all are objects or
    lists that it accepts. `json` then decides on each, such as one with NaN.
    """
    nothing = np.empty(0, np.int64)
    offsets, depths = _brackets(text)
    opens = np.diff(depths, prepend=0) > 0
    (outermost,) = np.nonzero((depths == opens) & np.logical_and.accumulate(depths >= 0))
    count = (len(outermost) - 1) // 2
    if count < 1 or depths.max() > MAX_DEPTH:
        return nothing
    if np.diff(offsets).max() > _PYTHON_DIGITS and _TOO_MANY_DIGITS.search(text):
        return nothing
    bounds = (offsets + ~opens)[outermost[: 2 * count + 1]]
    try:
        head = text[: bounds[-1]].decode()
        elements = _CHECK_LIST(f"[{head}{{}}]") if in_array else _CHECK_LINES(f"{head}{{}}")
    except (UnicodeDecodeError, msgspec.DecodeError):
        return nothing
    return bounds if len(elements) == count + 1 else nothing


def _brackets(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Where the brackets and braces outside strings are, and how many are open after each."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    data = np.frombuffer(text, np.uint8)
    folded = data | 0x20  # turns [ into {, and ] into }
    offsets = np.flatnonzero((data == ord('"')) | (folded == ord("{")) | (folded == ord("}")))
    is_quote = data[offsets] == ord('"')
    offsets = offsets[~(is_quote | np.logical_xor.accumulate(is_quote))]
    return offsets, np.cumsum(np.where(folded[offsets] == ord("{"), 1, -1))


def _value_end(text: bytes, letters: str, start: int) -> tuple[int, bool]:
    """Where a value ends and True, or where it stops being valid and False."""
    if _BROKEN_NUMBER.match(letters, start):  # json would take the start of "01", "1." or "1e" for a whole value
        return start, False
    try:
        end = _DECODER.raw_decode(letters, start)[1]
        text[start:end].decode()
    except json.JSONDecodeError as error:
        return len(text) if error.msg.startswith("Unterminated") else error.pos, False
    except UnicodeDecodeError as error:
        return start + error.start, False
    except RecursionError:
        return len(text), False
    except ValueError:  # an integer with more digits than Python reads
        return start, False
    return end, True


def _is_too_deep(text: bytes) -> bool:
    return text.count(b"[") + text.count(b"{") > MAX_DEPTH and _brackets(text)[1].max(initial=0) > MAX_DEPTH


def unpack(data: Any, start: int, end: int, keys: tuple[str, ...], choice: bytes | None) -> list[dict[str, Any]]:
    """The records in `data[start:end]`.

    `choice` has a byte for each key's number: see SKIP and KEEP. It does not apply to a record that is kept as text.
    """
    stream, records = BytesIO(data[start:end]), []
    while (at := start + stream.tell()) < end:
        record = _record(stream, keys)
        records.append(record if choice is None or data[at] == _TAG_TEXT else _chosen(record, keys, choice))
    return records


def unpack_row(
    columns: tuple[Any, ...], row: int, keys: tuple[str, ...], choice: bytes | None, compresses_rle: bool
) -> tuple[dict[str, Any], list[dict[str, Any]], int]:
    """A row's image, its annotations with the choice applied, and their flags.

    `columns` starts with the int64 offsets and the bytes of the images, the same of the annotations, and int32 flags.
    With `compresses_rle`, the compiled kernel gives a `segmentation` that is usual uncompressed RLE as pycocotools'
    `frPyObjects` would, and so never makes its list. The caller must convert any that are left, which here is all.
    """
    image_offsets, images, offsets, annotations, flags = columns[:5]
    (image,) = unpack(images, image_offsets[row], image_offsets[row + 1], keys, None)
    return image, unpack(annotations, offsets[row], offsets[row + 1], keys, choice), flags[row]


def _chosen(record: dict[str, Any], keys: tuple[str, ...], choice: bytes) -> dict[str, Any]:
    places = dict(zip(keys, choice))
    kept = [key for key in record if places.get(key, choice[SPELLED_KEY]) == KEEP]
    placed = sorted((key for key in record if SKIP < places.get(key, SKIP) <= MAX_PLACED), key=places.__getitem__)
    return {key: record[key] for key in kept + placed}


def unpack_each(data: Any, starts: np.ndarray, keys: tuple[str, ...], as_json: bool) -> list[Any]:
    """The record at each of the int64 `starts`, or its JSON."""
    records = [_record(_Window(data, start), keys) for start in starts.tolist()]
    return [json.dumps(record).encode() for record in records] if as_json else records


def unpack_numbered(blocks: Any, places: Any, keys: tuple[str, ...], number: int) -> dict[str, Any]:
    """The record at `places[number]`, where `blocks[n]` are the packed bytes of block n."""
    block, start = divmod(places[number], 1 << PLACE_BITS)
    return _record(_Window(blocks[block], start), keys)


def gather(data: Any, starts: np.ndarray, sizes: np.ndarray) -> bytes:
    """Pieces of `data`, joined."""
    view = memoryview(data)
    return b"".join([view[start:end] for start, end in zip(starts.tolist(), (starts + sizes).tolist())])


def sample_curves(curves: list[list[Any]], weights: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with each word's 4 centre controls, N pairs of points on its two sides, and N points between them.

    A curve is four points along the top, then four back along the bottom. `weights` is (N, 4).
    """
    top, bottom = np.array(curves, np.float64).reshape(-1, 2, 4, 2).swapaxes(0, 1)
    terms = [side[:, None] * each[..., None] for side, each in ((top, weights), (bottom, weights[::-1]))]
    upper, lower = (term[:, :, 0] + term[:, :, 1] + term[:, :, 2] + term[:, :, 3] for term in terms)
    boundary = np.stack([upper, lower], axis=2).reshape(len(out), -1, 2)
    np.concatenate([(top + bottom[:, ::-1]) / 2, boundary, (upper + lower) / 2], axis=1, out=out)


def _record(stream: Any, keys: Sequence[str]) -> dict[str, Any]:
    try:
        record = read_value(stream, keys)
    except (IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a packed record: {error}") from None
    if not isinstance(record, dict):
        raise ValueError("not a packed record")
    return record


class _Window:
    """Reads from a position on. BytesIO would copy all the rest."""

    def __init__(self, data: Any, at: int) -> None:
        self._data, self._at = data, at

    def read(self, size: int) -> bytes:
        self._at += size
        return bytes(self._data[self._at - size : self._at])


def load_json(pieces: Any, scan_once: Any, is_common: bool) -> tuple[Any, ...]:
    """It gives up on every text, which `json` then reads."""
    return ()


def forget_loaded() -> None:
    """Nothing was remembered."""


def renew(containers: list[Any], array_type: type) -> None:
    """Nothing is renewed, since another thread or Ctrl-C could come between two steps."""


def long_containers(get_objects: Any, longer_than: int) -> list[Any]:
    """None are found, since holding a tuple that another thread is still filling would crash it."""
    return []


_file_listener: list[Any] = []  # empty until the audit hook is installed


def watch_files(listener: Any) -> None:
    """Call `listener(event, arguments)` for each file that is opened and each folder that is listed. None ends that."""

    def report(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir", "lightcoco.source") and (current := _file_listener[0]):
            current(event, arguments)

    is_first = not _file_listener
    _file_listener[:] = [listener]
    if is_first:
        sys.addaudithook(report)
