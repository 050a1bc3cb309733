"""Fuzz the compiled kernel against its plain Python twin, and so against `json`.

    bash tools/sanitized.sh python -m tools.fuzz_kernel scanner --seconds 1200
    bash tools/sanitized.sh python -m tools.fuzz_kernel unpacker --seconds 1200
    bash tools/sanitized.sh python -m tools.fuzz_kernel loader --seconds 1200

`scanner` and `loader` feed it valid and damaged JSON, and `unpacker` valid and damaged packed records.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import time
from contextlib import suppress
from typing import Any

import numpy as np

from lightcoco import _kernel
from lightcoco._convert.limits import Fault
from lightcoco._convert.scan.chunk import Chunk, Elements
from lightcoco._convert.scan.facts import complete_rows
from lightcoco._kernel import plain
from lightcoco._kernel.layout import INDEXED_KEYS, KEEP, ROW, SKIP, Ending, Role
from tools.fuzz import DAMAGE, Writer

KEYS = (*INDEXED_KEYS, "extra", "é")
native = _kernel.backend


def random_records(rng: random.Random) -> bytes:
    """An array's text after its opening bracket."""
    writer = Writer(rng)
    text = writer.table(
        rng.choice([["id", "file_name", "width", "height"], ["id", "image_id", "bbox", "area"], ["segmentation"], []])
    )
    if rng.random() < 0.02:
        depth = rng.choice([98, 99, 100, 3000])
        text = '[{"x": ' + "[" * depth + "]" * depth + "}]"
    return text[1:].encode()


def _short_numbers(rng: random.Random) -> bytes:
    """Records of the lists that the vector code packs, and of those that it just does not."""

    def number(whole: int, places: int) -> str:
        fraction = rng.choice(["", ".0", *[f".{rng.randrange(10**places):0{rng.randint(1, places)}}"] * places])
        return str(rng.randrange(10 ** rng.randint(1, whole))) + fraction * (rng.random() < style)

    lists = []
    for _ in range(3):
        style, whole, places = rng.choice([0, 0.9, 1]), rng.choice([1, 3, 3, 5, 7, 8]), rng.choice([1, 2, 2, 3, 5])
        count = rng.choice([1, 4, 7, 8, 9, rng.randrange(1, 150), rng.randrange(2000, 2200) * (rng.random() < 0.1)])
        lists.append(rng.choice([",", ", ", ",  "]).join(number(whole, places) for _ in range(count)))
    return (", ".join(f'{{"keypoints": [{items}]}}' for items in lists) + "]" + " " * rng.randrange(90)).encode()


def _damaged(rng: random.Random, data: bytes, pieces: Any) -> bytes:
    text = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(text) + 1)
        text[at : at + rng.choice([0, 1, 1, 1, 9, len(text)])] = rng.choice(pieces)
    return bytes(text)


def indexed(backend: Any, *arguments: Any) -> tuple[Chunk, Any]:
    _kernel.backend = backend
    try:
        chunk = Chunk(*arguments)
        fields = complete_rows(chunk)
        return chunk, (fields, [repr(chunk.rows[n].tolist()) for n in ROW.names if n not in ("size", "pending")])
    except Fault as fault:
        return chunk, fault.args
    finally:
        _kernel.backend = native


def check_scanner(rng: random.Random) -> bool:
    """Whether the text was valid. Raises AssertionError where the two disagree."""
    text, in_array = rng.choice([random_records, random_records, _short_numbers])(rng), rng.random() < 0.8
    text = text if in_array else text[:-1].replace(b"}, {", b"}\n{")
    text = _damaged(rng, text, (*DAMAGE, b"/", b"00", b"..")) if rng.random() < 0.4 else text
    elements = Elements("", in_array, rng.choice([Role.ITEMS, Role.IMAGES, *[Role.ANNOTATIONS] * 3, Role.TRACKS]), KEYS)
    arguments = elements, text, 0, 0, rng.choice([len(text), rng.randrange(len(text) + 1)]), rng.random() < 0.8
    scanned = text, 0, arguments[4], in_array, arguments[5], elements.role, KEYS
    assert native.scan(*scanned) == native.scan(*scanned, False), text  # with and without vector instructions
    (ours, our_index), (theirs, their_index) = indexed(native, *arguments), indexed(plain, *arguments)
    stopped = {Ending.STUCK, Ending.TOO_DEEP}  # which of two faults is met first may differ
    assert ours.ending == theirs.ending or {ours.ending, theirs.ending} == stopped, (ours.ending, theirs.ending, text)
    assert (ours.next, ours.spans.tolist()) == (theirs.next, theirs.spans.tolist()), text
    assert our_index == their_index, (our_index, their_index, text)

    expected = [json.loads(ours.record_text(index).decode()) for index in range(len(ours.spans))]
    if all(isinstance(record, dict) for record in expected):
        starts = np.cumsum(ours.rows["size"], dtype=np.int64) - ours.rows["size"]
        choice = bytes(rng.choice([SKIP, KEEP, place]) for place in rng.sample(range(1, 65), 64)) * 4
        chosen = [repr(each.unpack(ours.packed, 0, len(ours.packed), KEYS, choice)) for each in (native, plain)]
        assert chosen[0] == chosen[1], text
        for backend in (native, plain):
            assert repr(backend.unpack(ours.packed, 0, len(ours.packed), KEYS, None)) == repr(expected), text
            assert repr(backend.unpack_row(one_row(ours.packed), 0, KEYS, None, False)) == repr(({}, expected, 7)), text
        assert repr(list(map(json.loads, native.unpack_each(ours.packed, starts, KEYS, True)))) == repr(expected), text
    return ours.ending not in stopped


def one_row(annotations: Any, start: int = 0) -> tuple[Any, ...]:
    """The columns of one row, whose image is an empty object."""
    return np.array([0, 2]), b"\x08\x00", np.array([start, len(annotations)]), annotations, np.array([7], np.int32).data


def check_unpacker(rng: random.Random) -> bool:
    """Whether the bytes were readable. Whatever the kernel reads, plain Python must read alike."""
    text = random_records(rng)
    data = native.scan(text, 0, len(text), True, True, Role.ITEMS, KEYS)[5]
    pieces = [
        b"",
        b"\xff" * 11,
        b"\x07\x01" * 200,
        *(bytes([rng.choice([rng.randrange(13), rng.randrange(256)])]),) * 9,
    ]
    data = _damaged(rng, data, pieces) if rng.random() < 0.8 else data
    exact = np.frombuffer(data, np.uint8).copy()  # unlike bytes, it has no spare byte to hide an overrun
    starts = np.array([rng.choice([0, 0, rng.randrange(-2, len(data) + 3)])], np.int64)
    choice = bytes(rng.choice([0, 255, 1, 2, 64, 65]) for _ in range(32)) * 8
    for read in (
        lambda: native.unpack(exact, int(starts[0]), len(data) + rng.choice([0, 0, 1, -1]), KEYS[:9], choice),
        lambda: native.unpack_row(one_row(exact, int(starts[0])), rng.choice([0, 0, 0, 1, -1]), KEYS, choice, True),
        lambda: native.unpack_row(one_row(exact, int(starts[0])), 0, KEYS[: rng.choice([9, 99])], None, True),
        lambda: native.unpack_each(exact, starts, KEYS, True),
        lambda: native.unpack_each(exact, starts, KEYS, False),
    ):
        with suppress(ValueError, RecursionError):
            read()
    try:
        ours = native.unpack(exact, 0, len(data), KEYS, None)
    except (ValueError, RecursionError):
        return False
    with suppress(ValueError):  # damage that only one of them notices
        assert _alike(ours, plain.unpack(data, 0, len(data), KEYS, None)), data
    return True


def _alike(ours: Any, theirs: Any) -> bool:
    """Equal, but for numbers that no scanner packs: past 2**53, or an int that does not divide by its scale."""
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, dict):
        return _alike(list(ours.items()), list(theirs.items()))
    if isinstance(ours, (list, tuple)):
        return len(ours) == len(theirs) and all(map(_alike, ours, theirs))
    if isinstance(ours, (int, float)) and repr(ours) != repr(theirs):
        return math.isclose(ours, theirs, rel_tol=1e-15, abs_tol=isinstance(ours, int)) or abs(theirs) > 2**62
    return repr(ours) == repr(theirs)


def _random_string(rng: random.Random) -> str:
    escapes = [
        "\\n",
        "\\\\",
        '\\"',
        "\\/",
        "\\ud83d",
        "\\uDE00",
        f"\\u{rng.randrange(1 << rng.choice([7, 11, 16])):04x}",
    ]
    return '"' + "".join(rng.choices([*escapes, "a", "letters ", "é", "猫", "😀", "\x7f"], k=rng.randrange(9))) + '"'


def check_loader(rng: random.Random) -> bool:
    """Whether the text was valid. The kernel may give up only on what is invalid or very deep."""
    writer, style = Writer(rng), rng.random()
    text = rng.choice(
        [
            writer.document,
            lambda: writer.value().encode(),
            lambda: b"[" + rng.choice([random_records, _short_numbers])(rng),
            lambda: writer.joined("[]", [writer.number(style) for _ in range(70)]).encode(),
            lambda: writer.joined("{}", [f"{_random_string(rng)}:{_random_string(rng)}" for _ in range(9)]).encode(),
        ]
    )()
    text = _damaged(rng, text, (*DAMAGE, b"00", b"N", b"t", b"+", b"\x0c")) if rng.random() < 0.3 else text
    try:
        source, expected = rng.choice([text, text.decode()]), (json.loads(text.decode()),)
    except (ValueError, RecursionError):
        source, expected = text, ()
    size = rng.choice([1, 2, 3, 7, 64, 1000, len(source) + 1])
    pieces = [source[at : at + size] for at in range(0, len(source), size)]
    loaded = native.load_json(pieces, json.JSONDecoder().scan_once, rng.random() < 0.95)
    assert (b"[" * 200 in text and not loaded) or repr(loaded) == repr(expected), (size, text)
    if rng.random() < 0.01:
        native.forget_loaded()
    return bool(loaded)


CHECKS = {"scanner": check_scanner, "unpacker": check_unpacker, "loader": check_loader}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=CHECKS)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    options = parser.parse_args()
    assert native is not plain, "the kernel is not compiled"
    check = CHECKS[options.target]
    deadline, seed, valid = time.monotonic() + options.seconds, options.seed, 0
    while time.monotonic() < deadline:
        try:
            valid += check(random.Random(seed))
        except Exception:
            print(f"seed {seed} fails")
            raise
        seed += 1
    print(f"{seed - options.seed:,} rounds agree in {time.process_time():.0f} CPU seconds; {valid:,} were valid")


if __name__ == "__main__":
    main()
