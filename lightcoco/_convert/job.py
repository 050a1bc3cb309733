"""What every stage of one conversion shares: its options, and who runs its tasks."""

from __future__ import annotations

import os
import sys
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

from lightcoco import _kernel
from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.extras import require
from lightcoco._base.memory import address_limit
from lightcoco._base.progress import Advance, progress, unreported
from lightcoco._convert.limits import Sizes
from lightcoco._convert.shapes import Shape

_INLINE_BYTES = 4 << 20  # less JSON than this is not worth a thread
_ADDRESSES_FOR_THREADS = 1 << 30
_CLUSTER_SECONDS = 60  # for its first worker to appear


class ConvertOptions(NamedTuple):
    workers: int | None = None
    compression: str | None = None
    force: bool = False
    executor: Executor | None = None
    sizes: Sizes | None = None
    shapes: tuple[Shape, ...] = ()  # what the source is known to be, so that it is not guessed
    warns: bool = True  # whether to look for hazards in the data

    def check(self) -> None:
        if self.compression not in (None, "packed", "none", "zstd"):
            raise ValueError(f"compression is 'packed', 'none' or 'zstd', not {self.compression!r}")
        if self.workers is not None and self.workers < 1:
            raise ValueError(f"workers is at least 1, not {self.workers}")


def usable_compression(compression: str) -> str:
    """The compression that will be used: only the compiled kernel can write "packed"."""
    return "none" if compression == "packed" and not _kernel.is_compiled() else compression


def _default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 4)


class InlineExecutor(Executor):
    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


class Threads(ThreadPoolExecutor):
    """The workers on this machine. The kernel releases the GIL, so they use several cores.

    On leaving, tasks that have not begun are dropped: after an error or Ctrl-C they are of no use.
    """

    _is_closing = False

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(lambda: None if self._is_closing else function(*arguments, **keywords))

    def __exit__(self, *error: Any) -> Any:
        self._is_closing = True
        return super().__exit__(*error)


class Job(NamedTuple):
    executor: Executor
    tasks_ahead: int  # how many tasks to keep submitted
    scratch: Path
    sizes: Sizes
    packs: bool
    shapes: tuple[Shape, ...]
    json_size: int
    advance: Advance  # each of the two passes reports `json_size`
    keys: tuple[str, ...] = ()  # the key table for packing; set beforehand if several files go into one store

    def for_task(self) -> Job:
        """What a task needs to scan small files by itself. It can be pickled."""
        return self._replace(executor=InlineExecutor(), tasks_ahead=0, advance=unreported)


@contextmanager
def start_job(name: str, json_size: int, scratch: Path, compression: str, options: ConvertOptions) -> Iterator[Job]:
    if not _kernel.is_compiled():
        log.once(
            "it was installed without a C compiler, so converting is slower and stores are not packed. "
            "Install a compiler, then lightcoco again."
        )
    with ExitStack() as stack:
        executor: Executor
        if options.executor:
            executor, ahead = options.executor, 2 * (options.workers or 8)
        elif options.workers is None and (json_size < _INLINE_BYTES or address_limit() < _ADDRESSES_FOR_THREADS):
            executor, ahead = InlineExecutor(), 0
        else:
            workers = options.workers or _default_workers()
            executor, ahead = stack.enter_context(Threads(workers)), 2 * workers
        sizes = options.sizes or Sizes.for_source(json_size)
        advance = stack.enter_context(progress(f"Converting {name!r}", 2 * json_size, shows_bytes=False))
        yield Job(executor, ahead, scratch, sizes, compression == "packed", options.shapes, json_size, advance)


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """The executor and its number of threads. Dask runs a dead worker's tasks again, which is harmless."""
    require("distributed", "dask")
    import asyncio  # here, because it takes a tenth of the time that a conversion needs to start

    from distributed import Client

    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
            client.wait_for_workers(1, timeout=_CLUSTER_SECONDS)
        except (OSError, ValueError, asyncio.TimeoutError) as error:
            raise LightCocoError(f"{address}: no Dask cluster with workers answers ({error}). Start one.") from None
        yield client.get_executor(pure=False), sum(client.nthreads().values())
