"""What the converter refuses, and the sizes that bound its memory. docs/reference/guarantees.md states the limits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lightcoco._base.log import MIB
from lightcoco._kernel.layout import MAX_DEPTH

RECORD_BYTES = 64 * MIB  # one record, a top-level value that is not an array, or all categories
IMAGE_BYTES = 256 * MIB  # all annotations of one image
NESTING = MAX_DEPTH
TOP_LEVEL_KEYS = 1000


class Sizes(NamedTuple):
    chunk: int  # JSON that a worker parses at once
    block: int  # records and their rows that a worker groups at once
    shard: int

    @classmethod
    def for_source(cls, size: int) -> Sizes:
        """Sizes depend only on the source's size, so that a store does not depend on who converted it.

        Every block reads a piece of every chunk's run. On huge files both grow, up to a cap, to keep the pieces large.
        """
        return cls(
            chunk=min(max(size // 640, 4 * MIB), 64 * MIB),
            block=min(max(size // 512, 6 * MIB), 128 * MIB),
            shard=min(max(size // 32, 12 * MIB), 1024 * MIB),
        )


def reuse_freed_memory() -> None:
    """Keep glibc from returning each task's buffers to the system, which must then clear new pages for the next task.

    glibc keeps up to twice the largest block that was ever freed, so this frees one that it has never touched. Each
    worker's memory then stays with the process: call it only in one that does nothing but convert.
    """
    np.empty(8 * MIB, np.uint8)


class Fault(Exception):
    """Bad input at a byte offset. Only the caller knows the file's name and how many records came before."""

    def __init__(self, offset: int, cause: str, record: int | None = None) -> None:
        super().__init__(offset, cause, record)
        self.offset, self.cause, self.record = offset, cause, record


class NotARecord(Fault):
    """Valid JSON, but no object."""


ENDS_EARLY = "the file ends early. Download or write it again"
TOO_LARGE = f"this value is larger than the limit of {RECORD_BYTES // MIB} MiB. Split it, or keep it in another file"
TOO_DEEP = f"this value is nested more than the limit of {NESTING} levels deep. Flatten it"
