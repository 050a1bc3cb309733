"""How a rank tells memory.py its figures. It imports no lightcoco, so that it adds nothing to a plain rank."""

from __future__ import annotations

import json
import os
import resource
import time
from pathlib import Path


def folder() -> Path:
    return Path(os.environ["RESULTS_FOLDER"])


def hand_in(rank: int, **figures: float) -> None:
    """Returns once memory.py has taken its steady reading, for which the rank and its workers must be alive."""
    figures.update(pid=os.getpid(), peak_kib=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    partial = folder() / f"partial{rank}"
    partial.write_text(json.dumps(figures))
    partial.rename(folder() / f"rank{rank}.json")
    while not (folder() / "measured").exists():
        time.sleep(0.05)
