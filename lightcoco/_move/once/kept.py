"""Results that are kept for later jobs. A job uses a hard link, so a rebuild by another job does not disturb it."""

from __future__ import annotations

import fnmatch
import os
import pickle
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, Mapping, NamedTuple

import psutil
import xxhash

from lightcoco._base import log
from lightcoco._base.patching import namespaces
from lightcoco._base.version import __version__
from lightcoco._move import folders
from lightcoco._move.once import effects, inputs
from lightcoco._move.once.call import Call
from lightcoco._move.once.meeting import Outcome
from lightcoco._move.once.watch import NOT_KEPT, WRITTEN, Watch
from lightcoco._move.result import layout


class Entry(NamedTuple):
    built: str
    given: dict[str, Any]
    read: inputs.Stamps
    files: list[str]  # the names of the result and its parts
    outcome: Outcome


def reuse(call: Call, files: list[layout.MappedFile]) -> Outcome | None:
    """The result is put among the node's files, where it stays while `files` refers to it."""
    try:
        folder = _folder_of(call)
    except OSError:
        return None
    try:
        entry: Entry = folders.unpickle(folder / f"{call.key}.entry")
        now = {**entry.given, **_given(call, effects.generator_states())}  # the builder may have imported more modules
        change = inputs.first_difference(entry.given, now) or inputs.first_change(entry.read)
        if not change and not all(_bring(folder / f"{call.key}.{name}.result", name, files) for name in entry.files):
            change = "the kept file"
    except Exception:  # none, another release's, or a damaged one
        if any(folder.glob("*.entry")):
            log.warn(f"building {call.label}: no kept result has these arguments")
        return None
    if change:
        log.warn(f"building {call.label} again: {change} has changed")
        return None
    log.warn(
        f"reusing {call.label} as built on {entry.built}. Its code, its arguments and the files that it was seen to "
        f"use are unchanged. To build it again, remove {folder}"
    )
    return entry.outcome


def keep(call: Call, outcome: Outcome, files: list[layout.MappedFile], watch: Watch) -> object:
    """Gives the reason if it cannot."""
    if unseen := watch.noted(NOT_KEPT):
        return unseen[0]
    given, names = _given(call, watch.effects.drawn_from()), [each.name for each in files]
    entry = Entry(time.strftime("%Y-%m-%d at %H:%M:%S"), given, _read(watch), names, outcome)
    sources = {f"{call.key}.{each.name}.result": each.path for each in files}
    try:
        folder, scratch = _folder_of(call), layout.scratch_folder()
        for name, source in sources.items():
            _link(source, scratch.folder / name)
        (scratch.folder / f"{call.key}.entry").write_bytes(pickle.dumps(entry))
        for name in [*sources, f"{call.key}.entry"]:  # a file that a crash has cut short is found out by its digest
            (scratch.folder / name).replace(folder / name)
        for path in folder.glob(f"{call.key}.*.result"):
            if path.name not in sources:
                path.unlink(missing_ok=True)
    except OSError as error:
        return error
    return None


def _given(call: Call, generators: Mapping[str, bytes | None]) -> dict[str, Any]:
    """What ranks compare, and what they have in common but two jobs may not."""
    modules = _module_files()
    modules.pop("__main__", None)
    generated = _generated_among(modules.values())
    return {
        "lightcoco's version": __version__,
        "Python's version": sys.version,
        "depends_on": sorted(map(os.path.abspath, call.options.depends_on)),
        **{f"the module {name}": generated.get(path, path) for name, path in modules.items()},
        **call.digests,
        **{f"the state of the {name} random generator that it draws from": state for name, state in generators.items()},
    }


def _read(watch: Watch) -> inputs.Stamps:
    """What the builder was seen to read, and the file of every module."""
    outputs = {(inputs.PATH, path) for path in watch.noted(WRITTEN)}  # such as its log
    read = {key: was for key, was in watch.notes.items() if key[0] != WRITTEN and key not in outputs}
    paths = set(_module_files().values())
    edited = _written_since_start(paths)  # these may hold other code than this rank has loaded
    for path in paths - _generated_among(edited).keys():
        read[inputs.MODULE, path] = b"unknown" if path in edited else inputs.stamp(inputs.MODULE, path)
    return read


def _generated_among(paths: Iterable[str]) -> dict[str, bytes]:
    """The text of each module that is made anew in a temporary folder at every start, as one of torch's is."""
    temporary = fnmatch.filter(paths, f"{tempfile.gettempdir()}/tmp????????/*")  # as `mkdtemp` names its folders
    return {path: Path(path).read_bytes() for path in _written_since_start(temporary)}


def _written_since_start(paths: Iterable[str]) -> set[str]:
    started, written = _start_of(psutil.Process()), set()
    for path in paths:
        with suppress(OSError):
            if started < os.path.getmtime(path) <= time.time():
                written.add(path)
    return written


def _module_files() -> dict[str, str]:
    modules = [each for each in namespaces() if isinstance(each.get("__file__"), str)]
    return {str(each.get("__name__")): each["__file__"] for each in modules}


def _start_of(process: psutil.Process) -> float:
    """psutil's own figure can be a second out, since it rounds the time of booting."""
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - (process.create_time() - psutil.boot_time())
    return time.time() - age + 0.02  # the kernel counts in hundredths


def _folder_of(call: Call) -> Path:
    return folders.private_folder(folders.KEPT, xxhash.xxh3_64_hexdigest(call.name.encode()))


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)


def _bring(kept: Path, name: str, files: list[layout.MappedFile]) -> bool:
    """False if the file is damaged: its name is the digest of its bytes."""
    scratch, digest = layout.scratch_folder(), xxhash.xxh3_128()
    _link(kept, path := scratch.folder / name)
    with folders.open_own(path) as file:
        while piece := file.read(1 << 18):
            digest.update(piece)
    if is_whole := digest.hexdigest() == name:
        files.append(layout.publish(path, name))
    return is_whole
