"""What every stage of one conversion shares."""

from __future__ import annotations

import sys
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from lightcoco._base.errors import LightCocoError
from lightcoco._convert.limits import Sizes
from lightcoco._convert.pool import INLINE_BYTES, InlineExecutor, WorkerPool, default_workers


class Options(NamedTuple):
    workers: int | None = None
    compression: str | None = None
    force: bool = False
    executor: Executor | None = None
    sizes: Sizes | None = None

    def check(self) -> None:
        if self.compression not in (None, "none", "zstd"):
            raise ValueError(f"compression is 'zstd' or 'none', not {self.compression!r}")
        if self.workers is not None and self.workers < 1:
            raise ValueError(f"workers is at least 1, not {self.workers}")


class Job(NamedTuple):
    executor: Executor
    tasks_ahead: int  # how many tasks to keep submitted
    scratch: Path
    sizes: Sizes
    advance: Callable[[int], object]  # takes the bytes done; each of the two passes reports the source's size


@contextmanager
def start_job(name: str, json_size: int, scratch: Path, options: Options) -> Iterator[Job]:
    with ExitStack() as stack:
        executor: Executor
        if options.executor:
            executor, ahead = options.executor, 2 * (options.workers or 8)
        elif json_size < INLINE_BYTES and options.workers is None:
            executor, ahead = InlineExecutor(), 1
        else:
            workers = options.workers or default_workers()
            executor, ahead = stack.enter_context(WorkerPool(workers)), 2 * workers
        try:
            yield Job(
                executor,
                ahead,
                scratch,
                options.sizes or Sizes.for_source(json_size),
                _progress(name, json_size, stack),
            )
        except ChildProcessError as error:
            raise LightCocoError(f"{name}: {error}") from None


def _progress(name: str, json_size: int, stack: ExitStack) -> Callable[[int], object]:
    if not (sys.stderr and sys.stderr.isatty()):
        return lambda done: None
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    bar = tqdm(desc=f"Converting {name!r}", total=2 * json_size, bar_format=layout, leave=False)
    return stack.enter_context(bar).update
