"""The packed encoding's reference reader, as docs/reference/format.md prints it."""

from __future__ import annotations

import json
import struct
from io import BytesIO
from typing import Any, Sequence


def read_value(stream: BytesIO, keys: Sequence[str]) -> Any:
    def take(size: int) -> bytes:
        if len(data := stream.read(size)) < size:
            raise ValueError("the record ends early")
        return data

    def varint(shift: int = 0) -> int:
        (byte,) = take(1)
        return byte << shift if byte < 128 else (byte - 128) << shift | varint(shift + 7)

    def signed() -> int:
        folded = varint()
        return (folded >> 1) ^ -(folded & 1)

    def key() -> str:
        (number,) = take(1)
        return take(varint()).decode() if number == 255 else keys[number]

    def numbers(tag: int) -> list[Any]:
        count, scale, least, width = varint(), 10 ** (0 if tag == 10 else take(1)[0]), signed(), take(1)[0]
        if not 1 <= width <= 56:
            raise ValueError(f"no number is {width} bits wide")
        mask, bits, items = take((count + 7) // 8 * (tag == 12)), take((count * width + 7) // 8), []
        for index in range(count):
            byte, shift = divmod(index * width, 8)
            scaled = least + (int.from_bytes(bits[byte : byte + 8], "little") >> shift) % 2**width
            is_int = tag == 10 or (tag == 12 and mask[index // 8] >> index % 8 & 1)
            items.append(scaled // scale if is_int else scaled / scale)
        return items

    def value() -> Any:
        (tag,) = take(1)
        if tag >= 128:
            return tag - 128
        if 32 <= tag <= 54:
            return signed() / 10 ** (tag - 32)
        if tag <= 2:
            return (None, False, True)[tag]
        if tag == 3:
            return signed()
        if tag in (4, 5):
            return struct.unpack("<f", take(4))[0] if tag == 4 else struct.unpack("<d", take(8))[0]
        if tag in (6, 9):
            return take(varint()).decode() if tag == 6 else json.loads(take(varint()))
        if tag == 7:
            return [value() for _ in range(varint())]
        if tag == 8:
            return dict([(key(), value()) for _ in range(varint())])  # noqa: C404
        if tag <= 12:
            return numbers(tag)
        raise ValueError(f"no value has the tag {tag}")

    return value()
