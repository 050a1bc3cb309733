"""Saying so when a shared call gives the right result, but saves little."""

from __future__ import annotations

import logging
import os
import pickle

from lightcoco._share import meeting
from lightcoco._share.call import Call
from lightcoco._share.fingerprint import Fingerprint
from lightcoco._share.job import job_name
from lightcoco._share.privacy import unpickle

_LARGE_PICKLE = 4 << 20  # as objects, it takes up to ten times that

logger = logging.getLogger("lightcoco")


def warn_if_ranks_differ(call: Call, number: int) -> None:
    """For a process that has found no result for its `number`th call of this function."""
    folder = meeting.join(Fingerprint([job_name(), "parts", call.name, number]).digest)
    path, parts = folder / "parts", call.parts()
    with meeting.turn(folder, f"compare calls of {call.name}"):
        if not path.exists():
            (folder / "partial").write_bytes(pickle.dumps((os.getpid(), parts)))
            (folder / "partial").replace(path)
        other, theirs = unpickle(path)
    if name := next((name for name in parts if parts[name] != theirs.get(name)), None):
        message = "lightcoco: processes %d and %d each get their own result of %s, since they differ in %s"
        logger.warning(message, other, os.getpid(), call.name, name)


def warn_if_copied(call: Call, size: int) -> None:
    if size >= _LARGE_PICKLE:
        logger.warning(
            "lightcoco: each rank holds its own copy of a part of the result of %s (%d MiB as a pickle). "
            "Only plain lists, tuples, dicts, arrays and tensors are mapped",
            call.name,
            size >> 20,
        )
