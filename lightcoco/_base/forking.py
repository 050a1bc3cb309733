"""Keeping a forked worker's inherited heap shared."""

from __future__ import annotations

import functools
import gc
import os


@functools.lru_cache(maxsize=None)  # once a process
def share_heap_with_forks() -> None:
    """Exempt what a child inherits from its garbage collector.

    Decoding records soon triggers a full collection, which writes to every inherited object and so copies the pages
    of all imported modules: about 75 MiB in each worker of a detectron2 job. The parent is not affected.
    """
    os.register_at_fork(after_in_child=gc.freeze)
