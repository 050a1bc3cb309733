"""A Dask cluster as the converter's executor."""

from __future__ import annotations

from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from typing import Iterator

from lightcoco._base.errors import LightCocoError
from lightcoco._base.extras import require

PATIENCE_SECONDS = 60


@contextmanager
def dask_executor(address: str) -> Iterator[tuple[Executor, int]]:
    """The executor and its number of threads. Dask runs a dead worker's tasks again, which is harmless."""
    require("distributed", "dask")
    import asyncio  # here, because it takes a tenth of the time that a conversion needs to start

    from distributed import Client

    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address, set_as_default=False))
            client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
        except (OSError, ValueError, asyncio.TimeoutError) as error:
            raise LightCocoError(f"{address}: no Dask cluster with workers answers ({error}). Start one.") from None
        yield client.get_executor(pure=False), sum(client.nthreads().values())
