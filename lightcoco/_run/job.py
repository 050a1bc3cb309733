"""What the processes below one `lightcoco run` have in common: its options, and what has been said."""

from __future__ import annotations

import json
import logging
import os
import sys
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, NamedTuple, Sequence

from lightcoco._base import log

# DeepSpeed passes a variable to other nodes only if its name starts with PYTHON, and does not quote its value.
VARIABLE = "PYTHON_LIGHTCOCO_RUN"  # the options, as JSON in hexadecimal
SERVED = "served"

files_of_dataset: list[Callable[[str], list[Any]]] = []  # by name, in each framework that has a catalog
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


def is_running() -> bool:
    return bool(options.folder)


def leaves(name: str) -> bool:
    """Whether --leave has this name."""
    if name in options.leave:
        met(name)
    return name in options.leave


def leaves_file(file: Any) -> bool:
    """Whether --leave names this file."""
    is_path = isinstance(file, (str, os.PathLike))
    return is_path and any(leaves(name) for name in options.leave if options.leave[name] == os.path.realpath(file))


def leaves_ground_truth(file: Any) -> bool:
    """Whether --leave names this file, or a dataset that has it."""
    files = ((name, each) for name in options.leave for files_of in files_of_dataset for each in files_of(name) if each)
    path = os.path.realpath(file)
    return leaves_file(file) or any(leaves(name) for name, each in files if os.path.realpath(each) == path)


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


def say_what_is_unmet() -> None:
    """At the command's exit, if it is Python. launch.py's watcher would do the same, but after the shell's prompt."""
    if os.getpid() != options.pid:
        return
    with suppress(OSError):
        for entry in sorted(os.scandir(os.path.join(options.folder, "unmet")), key=lambda entry: entry.name):
            with open(entry, encoding="utf-8") as notice:
                sys.stderr.write(notice.read())
            os.remove(entry)
