"""What the processes below one `lightcoco run` have in common: its options, and what has been said."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import sys
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, NamedTuple, Sequence

# DeepSpeed passes a variable to other nodes only if its name starts with PYTHON, and does not quote its value.
VARIABLE = "PYTHON_LIGHTCOCO_RUN"  # the options, as JSON in hexadecimal
SERVED = "served"

logger = logging.getLogger("lightcoco")
files_of_dataset: list[Callable[[str], list[Any]]] = []  # by name, in each framework that has a catalog
_said: set[str] = set()
_leaving: list[str] = []


class RunOptions(NamedTuple):
    pycocotools: bool = False
    cache: bool = False
    share: Sequence[str] = ()
    leave: Any = ()  # names, or paths. Below the launcher, a dict that gives the real path of each
    memory: float | None = None
    folder: str = ""  # holds `said/`, a mark for each notice, and `unmet/`, the notices that are due at exit
    prefix: str = ""  # the launcher's `sys.prefix`
    pid: int = 0  # the command's


options = RunOptions(**json.loads(bytes.fromhex(os.environ.get(VARIABLE, "")) or "{}"))


def say(message: str, level: int = logging.INFO) -> None:
    """Log a line once in the job, however many ranks have it to say."""
    if message in _said:
        return
    _said.add(message)
    try:
        if options.folder:
            open(os.path.join(options.folder, "said", file_name(message)), "x").close()
    except FileExistsError:
        return
    except OSError:  # on another node, the folder is missing
        pass
    logger.log(level, "lightcoco: %s", message)


def serving(message: str) -> None:
    met(SERVED)
    say(message)


def left_alone(what: str, reason: str) -> None:
    met(SERVED)  # this says why nothing was saved, where the notice at exit could only guess
    say(f"left {what} alone: {reason}", logging.WARNING)


def met(expectation: str) -> None:
    """Withdraw the notice that is due at exit."""
    if options.folder:
        with suppress(OSError):
            os.remove(os.path.join(options.folder, "unmet", file_name(expectation)))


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


def file_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
