"""Results that are kept for later jobs. A job uses a hard link, so a rebuild by another job does not disturb it."""

from __future__ import annotations

import logging
import os
import pickle
import shutil
import time
import uuid
from pathlib import Path

import xxhash

from lightcoco._share.build import draws
from lightcoco._share.build.inputs import INPUTS, Inputs
from lightcoco._share.build.outcome import RESULT, Outcome
from lightcoco._share.call import Call
from lightcoco._share.privacy import private_folder, unpickle

logger = logging.getLogger("lightcoco")


def _home(call: Call) -> Path:
    return private_folder("kept", xxhash.xxh3_64_hexdigest(call.name.encode()))


def _link(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)


def reuse(call: Call, folder: Path) -> Outcome | None:
    home = _home(call)
    try:
        name, inputs, outcome = unpickle(home / f"{call.digest}.entry")
        change = Inputs(*inputs).change(call)
        if change is None and len(draws.repeatable(outcome.draws)) < len(outcome.draws):
            change = "the state of the random generator that it draws from"
        if change is None:
            _link(home / name, folder / RESULT)
    except Exception:  # none, or another release's
        if any(home.glob("*.entry")):
            logger.warning("lightcoco: building %s again: no kept result has these arguments", call.name)
        return None
    if change:
        logger.warning("lightcoco: building %s again: %s has changed", call.name, change)
        return None
    logger.warning(
        "lightcoco: reusing %s as built on %s. Unchanged: %s. Not checked: whether paths exist, URLs, and "
        "what C code or other programs read. To build it again, remove %s",
        call.name,
        time.strftime("%Y-%m-%d at %H:%M:%S", time.localtime(inputs.built)),
        inputs.summary(),
        home,
    )
    outcome.write(folder)
    return outcome


def keep(call: Call, folder: Path, outcome: Outcome) -> None:
    home, name = _home(call), f"{call.digest}.{uuid.uuid4().hex}.result"
    earlier = list(home.glob(f"{call.digest}.*.result"))
    _link(folder / RESULT, home / name)
    partial = folder / "entry"
    partial.write_bytes(pickle.dumps((name, unpickle(folder / INPUTS), outcome)))
    for path in (home / name, partial):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
    partial.replace(home / f"{call.digest}.entry")
    for path in earlier:
        path.unlink(missing_ok=True)
