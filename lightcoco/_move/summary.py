"""The log's lines about memory: one for each dataset that was moved, one for what stays, and one for the node at exit.

A line about several processes is said by the last of them. Each keeps a note of its own figures on the board, and
marks it as final when it can no longer change: a dataset's when a DataLoader runs, and the node's at exit.
"""

from __future__ import annotations

import os
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Iterable, Iterator

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._base.log import MIB, size_text
from lightcoco._move import folders, heap, job
from lightcoco._move.board import Board, Record, open_board

if TYPE_CHECKING:
    from lightcoco._move.moving import Report

_LONG_WAIT_SECONDS = 60
_PATIENCE_SECONDS = 30  # after which a rank that has not begun the same build is taken to have no such dataset
_NODE = "node"  # the key of the line at exit. Those of builders end in a number

_figures: Record = {}  # this process's part of the line at exit
_seconds: dict[str, float] = defaultdict(float)  # that lightcoco has added, by what it did
_unsaid: dict[str, float | None] = {}  # the keys of moves, and since when this process's note of each is final
for _inherited in (_figures, _seconds, _unsaid):
    os.register_at_fork(after_in_child=_inherited.clear)


def note_turn(waited: float) -> None:
    """Before each build, and before each large load, since a script may load first and make its dataset afterwards."""
    _seconds["turns"] += waited
    if "before" not in _figures:
        _figures["before"] = heap.size()


def has_begun_to_build() -> bool:
    return "before" in _figures


@contextmanager
def timing_a_move() -> Iterator[None]:
    started = time.monotonic()
    yield
    _seconds["moving"] += time.monotonic() - started


def note_peak() -> None:
    """When this process may just have had its peak. That is added to what the job's other processes hold now."""
    if "peak" not in _figures:
        folders.at_exit(_say_the_rest)
    peak = heap.peak()
    own = heap.size() if peak == _figures.get("peak") else peak
    _figures["peak"] = peak
    with suppress(OSError, LightCocoError), open_board() as board:
        others = sum(heap.size(pid) for pid in board.running_pids() if pid != os.getpid())
        board.job["peak"] = max(board.job.get("peak", 0), own + others)
        _own_note(board, _NODE)


def note_moved(label: str, key: str, report: Report, waited: float = 0.0, target: str | None = None) -> None:
    """`key` is the same in all ranks for one dataset. `target` is what `--share` would call its builder."""
    if report.files or report.left:  # a move that gives up has taken time and memory too
        _seconds["moving"] += report.seconds
        note_peak()
    if report.files:
        job.met(job.SERVED)
        _unsaid[key] = None
        with suppress(OSError, LightCocoError), open_board() as board:
            note = _own_note(board, key, label=label, target=target, waited=waited, heap=0, files={})
            note["heap"] += report.heap
            note["files"].update(report.files)


def has_new_moves() -> bool:
    """Since a DataLoader last ran."""
    return None in _unsaid.values()


def note_batch() -> None:
    """A DataLoader is about to run."""
    _say_what_was_moved()
    _measure("at its first batch")


def look_for_data() -> bool:
    """In a process that has iterated no DataLoader of torch's. It looks again only if there is much more to see."""
    if "heap" in _figures or heap.size() < _figures.get("searched", 0) + heap.MUCH:
        return False
    is_found = _say_what_stays(". To have it mapped, name the function or method that builds it with --share")
    _figures["searched"] = heap.size()
    if is_found:
        _note_heap("after loading")
    return is_found


def _measure(when: str) -> None:
    if "heap" not in _figures:
        _say_what_stays()
        _note_heap(when)


def _note_heap(when: str) -> None:
    _figures.update(heap=heap.size(), when=when)
    note_peak()


def _say_what_stays(cure: str = "") -> bool:
    from lightcoco._move import holders  # it imports numpy, before which the script may have settings to make

    with timing_a_move():
        found = holders.largest_on_the_heap(heap.MUCH)
        heap.trim()  # what the search itself took
    if found:
        job.met(job.SERVED)
        size, holder = found
        log.once(f"about {size_text(round(size / MIB, -1) * MIB)} stays on the heap, in {holder}{cure}")
    return bool(found)


def _own_note(board: Board, key: str, **if_new: object) -> Record:
    note = board.record(key).setdefault("notes", {}).setdefault(str(os.getpid()), if_new)
    note["is_final"] = False
    return note


def _finish_note(board: Board, key: str, awaited: Iterable[object] = ()) -> list[Record]:
    """Gives all the notes if this one was the last. The `awaited` pids count though they have begun no note."""
    notes = board.record(key).setdefault("notes", {})
    notes.get(str(os.getpid()), {})["is_final"] = True
    due = {*map(str, awaited), *(str(pid) for pid in board.running_pids() if str(pid) in notes)}
    if not all(notes.get(pid, {}).get("is_final") for pid in due):
        return []
    return [each for each in board.record(key).pop("notes").values() if each["is_final"]]  # else it was killed


def _say_what_was_moved() -> None:
    for key, since in list(_unsaid.items()):
        _unsaid[key] = since = since or time.monotonic()
        is_patient = time.monotonic() - since < _PATIENCE_SECONDS
        with suppress(OSError, LightCocoError), open_board() as board:
            if _finish_dataset(board, key, is_patient) or not is_patient:
                del _unsaid[key]


def _finish_dataset(board: Board, key: str, is_patient: bool) -> bool:
    at_work = [pid for pid, each in board.builds.items() if (each["job"], each["key"]) == (board.job_name, key)]
    if notes := _finish_note(board, key, board.running_pids() if is_patient else at_work):
        _say_dataset(board, notes)
    return bool(notes)


def _say_dataset(board: Board, notes: list[Record]) -> None:
    label, target = notes[0]["label"], next(filter(None, (each["target"] for each in notes)), None)
    files = {name: size for each in notes for name, size in each["files"].items()}
    # A dataset that is built again, as for each evaluation, has the same files.
    if not log.is_first_to_say(f"{board.job_name} {label} {sorted(files)}", board.folder):
        return
    freed, waited = (max(each[name] for each in notes) for name in ("heap", "waited"))
    size, is_shared = sum(files.values()), len(notes) > 1 and all(each["files"] == files for each in notes)
    where = f"a {size_text(size)} file" if len(files) == 1 else f"{len(files)} files of {size_text(size)} in all"
    what = f"{size_text(freed)} of heap is now {where}" if freed >= MIB else f"its data is {where}"
    who = f"shared by {len(notes)} processes" if is_shared else f"since {len(notes)} processes built different data"
    log.say(f"{label}: {what}, {who if len(notes) > 1 else 'used by 1 process'}")
    if target and is_shared and (waited > _LONG_WAIT_SECONDS or size >= heap.MUCH):
        advice = f"If that is always so, --share {target} would build it once"
        board.job.setdefault("advice", []).append(f"All ranks built the same {label}. {advice}")
        if waited > _LONG_WAIT_SECONDS:
            log.once(f"all ranks built the same {label}, and took turns for {waited:.0f} s. {advice}.")


def _say_the_rest() -> None:
    _say_what_was_moved()
    _measure("at its end")
    note_peak()
    with open_board() as board:
        _own_note(board, _NODE).update(_figures, **_seconds)
        if notes := _finish_note(board, _NODE):
            for key in list(board.job["builders"]):  # the datasets that some process never had
                _finish_dataset(board, key, is_patient=False)
            log.say(_line_of_node(board.job.get("peak", _figures["peak"]), notes, board.job.pop("advice", [])))


def _line_of_node(peak: int, notes: list[Record], advice: list[str]) -> str:
    largest = max(notes, key=lambda each: each["heap"])
    who, which = ("1 process", "It") if len(notes) == 1 else (f"{len(notes)} processes together", "The largest")
    kept = f"{size_text(largest['heap'])} on its heap {largest['when']}"
    if "before" in largest:
        kept += f", {size_text(max(0, largest['heap'] - largest['before']))} more than before its first dataset"
    moving, turns = (max(each.get(name, 0) for each in notes) for name in ("moving", "turns"))
    sentences = [
        f"on {os.uname().nodename}, {who} peaked at about {size_text(peak)}, not counting DataLoader workers",
        f"{which} had {kept}",
        f"Moving took {moving:.1f} s, and waiting for turns {turns:.1f} s",
        *dict.fromkeys(advice),
    ]
    return ". ".join(sentences) + "."
