"""The options of `lightcoco run` as each process below it sees them, and the notices about those that had no effect.

This loads at interpreter start-up, so it must not import numpy, pyarrow or psutil.
"""

from __future__ import annotations

import json
import logging
import os
import sys
from contextlib import contextmanager, suppress
from typing import Any, Iterator, NamedTuple, Sequence

from lightcoco._base import log
from lightcoco._base.introspection import callers, module_of

VARIABLE = "PYTHON_LIGHTCOCO_RUN"  # the options, as JSON in hexadecimal. `peers.JOB_VARIABLE` says why
SERVED = "served"

_leaving: list[str] = []


class RunOptions(NamedTuple):
    pycocotools: bool = False
    cache: bool = False
    share: Sequence[str] = ()
    leave: Any = ()  # names, or paths. Below the launcher, a dict that gives the real path of each
    memory: float | None = None
    folder: str = ""  # holds a mark for each line that was said, and in `unmet/` the notices that are due at exit
    prefix: str = ""  # the launcher's `sys.prefix`
    pid: int = 0  # the command's


options = RunOptions(**json.loads(bytes.fromhex(os.environ.get(VARIABLE, "")) or "{}"))
leaves_any_file = any(map(os.path.isfile, dict(options.leave).values()))


def serving(message: str) -> None:
    met(SERVED)
    log.once(message, logging.INFO)


def left_alone(what: str, reason: str) -> None:
    met(SERVED)  # this says why nothing was saved, where the notice at exit could only guess
    log.once(f"left {what} alone: {reason}")


def met(expectation: str) -> None:
    """Withdraw the notice that is due at exit."""
    if options.folder:
        with suppress(OSError):
            os.remove(os.path.join(options.folder, "unmet", log.file_name(expectation)))


def say_what_is_unmet() -> None:
    """At the command's exit, if it is Python. launch.py's watcher would do the same, but after the shell's prompt."""
    with suppress(OSError):
        for entry in sorted(os.scandir(os.path.join(options.folder, "unmet")), key=lambda entry: entry.name):
            with open(entry, encoding="utf-8") as notice:
                sys.stderr.write(notice.read())
            os.remove(entry)


@contextmanager
def leaving(what: str) -> Iterator[None]:
    """For code that --leave names. Nothing below it is served or shared either."""
    left_alone(what, "--leave names it")
    _leaving.append(what)
    try:
        yield
    finally:
        _leaving.pop()


def is_leaving() -> bool:
    return bool(_leaving)


def leaves(*names: str) -> bool:
    """Whether --leave has one of these names."""
    found = [name for name in names if name in options.leave]
    for name in found:
        met(name)
    return bool(found)


def leaves_file(file: Any) -> bool:
    is_path = isinstance(file, (str, os.PathLike))
    return is_path and leaves(*(name for name in options.leave if options.leave[name] == os.path.realpath(file)))


def leaves_json(file: Any) -> bool:
    """None stands for a text. It does not say which file it is from, so it may be from any that --leave names."""
    return is_leaving() or (leaves_any_file if file is None else leaves_file(file))


def leaves_ground_truth(file: Any) -> bool:
    """Whether --leave names this file, or a dataset that has it."""
    path = os.path.realpath(file)
    datasets = [name for name in options.leave if path in map(os.path.realpath, files_of_dataset(name))]
    return leaves_file(file) or leaves(*datasets)


def files_of_dataset(name: str) -> list[Any]:
    """The annotation files that detectron2's catalog has under this name."""
    catalog = getattr(sys.modules.get("detectron2.data"), "MetadataCatalog", None)
    metadata = vars(catalog.data[name]) if catalog and name in catalog.data else {}
    return [metadata[key] for key in ("json_file", "panoptic_json") if metadata.get(key)]


def leaves_code(code: Any) -> bool:
    """Whether --leave names this function or class, a base of the class, or a function that is running."""
    if not options.leave:
        return False
    running = [(module, frame.f_code.co_name) for module, frame in callers() if not module.startswith("lightcoco.")]
    return leaves(*_names_of(code), *(each for module, name in running for each in (name, f"{module}:{name}")))


def leaves_class_of(value: Any) -> bool:
    return bool(options.leave) and leaves(*_names_of(type(value)))


def _names_of(code: Any) -> Iterator[str]:
    for each in getattr(code, "__mro__", [code]):
        name = getattr(each, "__qualname__", "")
        yield from (getattr(each, "__name__", ""), name, f"{module_of(each)}:{name}", f"{module_of(each)}.{name}")
