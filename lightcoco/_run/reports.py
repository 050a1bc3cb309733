"""One line for each dataset on a node, which says what was moved.

Each process notes its share on the board. The line is due when a DataLoader first runs, or at exit, and is left to
another process if that one is still building.
"""

from __future__ import annotations

import logging
import os
from contextlib import suppress

from lightcoco._base.errors import LightCocoError
from lightcoco._run import job
from lightcoco._share import folders
from lightcoco._share.board import Record, open_board
from lightcoco._share.heap import MIB
from lightcoco._share.moving import Report

_LONG_WAIT_SECONDS = 60

_due: dict[str, tuple[str, str | None]] = {}  # by the builder's key: its label, and what `--share` would call it


def note_moved(label: str, key: str, report: Report, waited: float = 0.0, target: str | None = None) -> None:
    if report.files:
        job.met(job.SERVED)
        _due[key] = label, target
        folders.at_exit(say_what_is_due)
        with suppress(OSError, LightCocoError), open_board() as board:
            moved = board.record(key).setdefault("moved", {})
            moved[str(os.getpid())] = {"heap": report.heap, "files": report.files, "waited": waited}


def note_left(label: str, report: Report) -> None:
    for reason in dict.fromkeys(report.left.values()):
        job.left_alone(f"a part of {label}" if report.files else label, reason)


def is_anything_due() -> bool:
    return bool(_due)


def say_what_is_due() -> None:
    while _due:
        key = next(iter(_due))
        label, target = _due.pop(key)
        with suppress(OSError, LightCocoError), open_board() as board:
            record = board.record(key)
            is_unfinished = any(
                (each["job"], each["name"]) == (board.job_name, label) for each in board.builds.values()
            )
            processes = list(record.get("moved", {}).values())
            # A dataset that is built again, as for each evaluation, has the same files.
            subject = [label, sorted({name for each in processes for name in each["files"]})]
            if processes and not is_unfinished and subject not in board.job.setdefault("said", []):
                board.job["said"].append(subject)
                _say(label, target, processes)


def _say(label: str, target: str | None, processes: list[Record]) -> None:
    files = {name: size for each in processes for name, size in each["files"].items()}
    heap, size = max(each["heap"] for each in processes), _mebibytes(sum(files.values()))
    are_equal = all(each["files"] == files for each in processes)
    where = f"a {size} file" if len(files) == 1 else f"{len(files)} files of {size} in all"
    what = f"{_mebibytes(heap)} of heap is now {where}" if heap >= MIB else f"its data is {where}"
    if len(processes) == 1:
        who = "used by 1 process"
    elif are_equal:
        who = f"shared by {len(processes)} processes"
    else:
        who = f"since {len(processes)} processes built different data"
    job.logger.info("lightcoco: %s: %s, %s", label, what, who)
    waited = max(each["waited"] for each in processes)
    if target and are_equal and len(processes) > 1 and waited > _LONG_WAIT_SECONDS:
        advice = f"If that is always so, --share {target} would build it once"
        job.say(f"all ranks built the same {label}, and took turns for {waited:.0f} s. {advice}.", logging.WARNING)


def _mebibytes(size: int) -> str:
    return f"{size / MIB:,.0f} MiB" if size >= 10 * MIB else f"{size / MIB:.1f} MiB"
