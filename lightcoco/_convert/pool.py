"""Worker processes that start from a fresh interpreter.

multiprocessing would run an unguarded script again in each worker, refuses to start from a daemonic process such as a
DataLoader worker, and may fork a process that holds CUDA or threads.
"""

from __future__ import annotations

import gc
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any, Callable

_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # Reuse freed memory: faulting in fresh pages for each chunk costs a fifth of the time.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
INLINE_BYTES = 4 << 20  # less JSON than this is not worth a process

_early: list[_Worker] = []


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 4)


def start_early(workers: int) -> None:
    """Let workers do their imports while this process does its own. Any that no pool takes end with the process."""
    _early.extend(_Worker() for _ in range(workers))


class InlineExecutor(Executor):
    """For input too small to be worth a process."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


class WorkerPool(Executor):
    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._workers = [_early.pop() if _early else _Worker() for _ in range(workers)]
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return self._threads.submit(self._call, (function, arguments, keywords))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill the workers: whatever they still do is of no use."""
        for worker in self._workers:
            worker.process.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.connection.close()
            worker.process.communicate()

    def _call(self, task: Any) -> Any:
        worker = self._idle.get()
        try:
            worker.connection.send(task)
            result, error = worker.connection.recv()
        except (EOFError, OSError):
            raise ChildProcessError(
                f"a conversion worker ended with status {worker.process.wait()}. If it was killed for memory (-9), "
                "run again with fewer --workers."
            ) from None
        finally:
            self._idle.put(worker)
        if error is not None:
            raise error
        return result


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **_ENVIRONMENT},
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )


def serve(descriptor: int) -> None:
    def exit_with_parent() -> None:
        os.read(0, 1)  # returns when the parent's end closes, however it died
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.disable()  # parsed JSON has no cycles
    for module in ("lightcoco._convert.group.join", "pyarrow.compute"):  # while the parent is still getting ready
        import_module(module)

    connection = Connection(descriptor)
    try:
        while True:
            function, arguments, keywords = connection.recv()
            try:
                connection.send((function(*arguments, **keywords), None))
            except Exception as error:
                connection.send((None, error))
            gc.collect(0)
    except (EOFError, OSError):
        os._exit(1)
