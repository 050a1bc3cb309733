"""Who runs a conversion's tasks on this machine. The kernel releases the GIL, so threads use several cores."""

from __future__ import annotations

import os
import sys
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, Callable

INLINE_BYTES = 4 << 20  # less JSON than this is not worth a thread


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 4)


class InlineExecutor(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


class Threads(ThreadPoolExecutor):
    """On leaving, tasks that have not begun are dropped: after an error or Ctrl-C they are of no use."""

    _is_closing = False

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(lambda: None if self._is_closing else function(*arguments, **keywords))

    def __exit__(self, *error: Any) -> Any:
        self._is_closing = True
        return super().__exit__(*error)
