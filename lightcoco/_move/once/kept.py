"""Results that are kept for later jobs. A job uses a hard link, so a rebuild by another job does not disturb it."""

from __future__ import annotations

import os
import pickle
import shutil
import time
from pathlib import Path

import xxhash

from lightcoco._base import log
from lightcoco._move import folders
from lightcoco._move.once.call import Call
from lightcoco._move.once.inputs import Inputs, Reads
from lightcoco._move.once.meeting import Outcome
from lightcoco._move.result import layout


def _folder_of(call: Call) -> Path:
    return folders.private_folder(folders.KEPT, xxhash.xxh3_64_hexdigest(call.name.encode()))


def _link(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)


def _is_whole(path: Path, name: str) -> bool:
    """A file's name is the digest of its bytes."""
    digest = xxhash.xxh3_128()
    with folders.open_own(path) as file:
        while piece := file.read(1 << 18):
            digest.update(piece)
    return digest.hexdigest() == name


def reuse(call: Call, files: list[layout.MappedFile]) -> Outcome | None:
    """The result is put among the node's files, where it stays while `files` refers to it."""
    try:
        folder = _folder_of(call)
    except OSError:
        return None
    try:
        names, inputs, outcome = folders.unpickle(folder / f"{call.digest}.entry")
        change = Inputs(*inputs).change(call)
        if change is None and len(outcome.effects.repeatable_draws()) < len(outcome.effects.draws):
            change = "the state of the random generator that it draws from"
        for name in names if change is None else ():
            scratch = layout.scratch_folder()
            _link(folder / f"{call.digest}.{name}.result", path := scratch.folder / name)
            if not _is_whole(path, name):
                change = "the kept file"
                break
            files.append(layout.publish(path, name))
    except Exception:  # none, another release's, or a damaged one
        if any(folder.glob("*.entry")):
            log.warn(f"building {call.name} again: no kept result has these arguments")
        return None
    if change:
        log.warn(f"building {call.name} again: {change} has changed")
        return None
    log.warn(
        f"reusing {call.name} as built on {time.strftime('%Y-%m-%d at %H:%M:%S', time.localtime(inputs.built))}. Its "
        f"code, its arguments and the files that it was seen to use are unchanged. To build it again, remove {folder}"
    )
    return outcome


def keep(call: Call, outcome: Outcome, reads: Reads) -> None:
    reason: object
    try:
        inputs = reads.inputs(call)  # first, so that the next line finds out if the notes have gone meanwhile
        if not (reason := reads.why_incomplete()):
            _write(call, outcome, inputs)
    except OSError as error:
        reason = error
    if reason:
        log.warn(f"the result of {call.name} is not kept for later jobs: {reason}")


def _write(call: Call, outcome: Outcome, inputs: Inputs) -> None:
    folder, scratch = _folder_of(call), layout.scratch_folder()
    files = layout.open_with_parts(outcome.file)
    names, targets = [each.name for each in files], {f"{call.digest}.{each.name}.result": each.path for each in files}
    for target, source in targets.items():
        _link(source, scratch.folder / target)
    (scratch.folder / f"{call.digest}.entry").write_bytes(pickle.dumps((names, inputs, outcome)))
    for name in [*targets, f"{call.digest}.entry"]:  # a file that a crash has cut short is found out by its digest
        (scratch.folder / name).replace(folder / name)
    for path in folder.glob(f"{call.digest}.*.result"):
        if path.name not in targets:
            path.unlink(missing_ok=True)
