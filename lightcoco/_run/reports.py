"""One line for each dataset on a node, which says what was moved.

Each process notes its share on the board. The line is due when a DataLoader runs, or at exit. While another process of
the job may yet build the same dataset, the line waits, so that it counts them all.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import NamedTuple

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._move import folders
from lightcoco._move.board import Board, Record, open_board
from lightcoco._move.heap import MIB
from lightcoco._move.moving import Report
from lightcoco._run import job, summary

_LONG_WAIT_SECONDS = 60
_WORTH_SHARING_BYTES = 32 * MIB  # of the files
_PATIENCE_SECONDS = 30  # after which a rank that has not begun the same build is taken to have no such dataset


class _Line(NamedTuple):
    label: str
    target: str | None  # what `--share` would call the builder
    noted: float


_due: dict[str, _Line] = {}  # by the builder's key
_new: list[str] = []  # the keys of moves that `has_moved_anything_new` has not told of


def note_moved(label: str, key: str, report: Report, waited: float = 0.0, target: str | None = None) -> None:
    if report.files or report.left:  # a move that gives up has taken time and memory too
        summary.seconds["moving"] += report.seconds
        summary.note_peak()
    if report.files:
        job.met(job.SERVED)
        _due[key] = _Line(label, target, time.monotonic())
        _new.append(key)
        folders.at_exit(_say_the_rest)
        with suppress(OSError, LightCocoError), open_board() as board:
            moved = board.record(key).setdefault("moved", {})
            moved[str(os.getpid())] = {"heap": report.heap, "files": report.files, "waited": waited}


def note_left(label: str, report: Report) -> None:
    for reason in dict.fromkeys(report.left.values()):
        job.left_alone(f"a part of {label}" if report.files else label, reason)


def has_moved_anything_new() -> bool:
    """Since the last call."""
    found = bool(_new)
    _new.clear()
    return found


def say_what_is_due(patience: float = _PATIENCE_SECONDS) -> None:
    for key, line in list(_due.items()):
        with suppress(OSError, LightCocoError), open_board() as board:
            moved = board.record(key).get("moved", {})
            if time.monotonic() - line.noted < patience and not moved.keys() >= set(map(str, board.running_pids())):
                continue
            # A dataset that is built again, as for each evaluation, has the same files.
            subject = [line.label, sorted({name for each in moved.values() for name in each["files"]})]
            if moved and not _is_being_built(board, line.label) and subject not in board.job.setdefault("said", []):
                board.job["said"].append(subject)
                _say(line.label, line.target, list(moved.values()))
        _due.pop(key, None)


def _say_the_rest() -> None:
    say_what_is_due(patience=0)


def _is_being_built(board: Board, label: str) -> bool:
    """If so, the line is left to the process that finishes last."""
    return any((each["job"], each["name"]) == (board.job_name, label) for each in board.builds.values())


def _say(label: str, target: str | None, processes: list[Record]) -> None:
    files = {name: size for each in processes for name, size in each["files"].items()}
    heap, size = max(each["heap"] for each in processes), log.size_text(sum(files.values()))
    are_equal = all(each["files"] == files for each in processes)
    where = f"a {size} file" if len(files) == 1 else f"{len(files)} files of {size} in all"
    what = f"{log.size_text(heap)} of heap is now {where}" if heap >= MIB else f"its data is {where}"
    if len(processes) == 1:
        who = "used by 1 process"
    elif are_equal:
        who = f"shared by {len(processes)} processes"
    else:
        who = f"since {len(processes)} processes built different data"
    log.say(f"{label}: {what}, {who}")
    waited = max(each["waited"] for each in processes)
    if not (target and are_equal and len(processes) > 1):
        return
    advice = f"If that is always so, --share {target} would build it once"
    if waited > _LONG_WAIT_SECONDS:
        log.once(f"all ranks built the same {label}, and took turns for {waited:.0f} s. {advice}.")
    if waited > _LONG_WAIT_SECONDS or sum(files.values()) >= _WORTH_SHARING_BYTES:
        summary.advice.append(f"All ranks built the same {label}. {advice}")
