"""Starting a command so that every Python process below it installs lightcoco's hooks."""

from __future__ import annotations

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn, Sequence

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._move import job, peers

_NOTHING_SERVED = (
    "nothing was served or shared on this machine. The job may have ended before it made a dataset or a DataLoader, "
    "or run a Python that lacks lightcoco, or replaced PYTHONPATH."
)
_NOT_CALLED = "--share {} had no effect: nothing called it. For what the script itself defines, MODULE is __main__."
_NOT_LEFT = "--leave {} had no effect: no dataset was built by a class, by a function or from a file of that name."
_OPEN_FILES = 65536  # some programs close every descriptor up to the limit, and a hard limit may be a billion
# Reading ends when the command, and all that inherited the pipe from it, have exited.
_WATCHER = 'exec 3<&0; trap "" HUP INT TERM; { read -r _ <&3; cat "$1"/unmet/* >&2 2>/dev/null; rm -rf "$1"; } &'


def become(command: list[str], is_module: bool, options: job.RunOptions) -> NoReturn:
    """Replace this process with the command, which so has the pid, the signals and the exit status.

    The hooks come from a `sitecustomize` on PYTHONPATH. Unlike a patch made here, that reaches ranks however they are
    started: by spawn, by torchrun or by a shell.
    """
    command = [sys.executable, "-m", *command] if is_module else [*_program(command[0]), *command[1:]]
    _warn_of_script_names(options.share, command)
    if command[0] == sys.executable:
        _require_modules(options.share, command)
    options = options._replace(leave={each: os.path.realpath(each) for each in options.leave})
    options = options._replace(folder=_watched_folder(options), prefix=sys.prefix, pid=os.getpid())
    paths = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        peers.JOB_VARIABLE: peers.token_for_command(),
        job.VARIABLE: json.dumps(options._asdict()).encode().hex(),
    }
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    _allow_more_open_files()
    os.execve(command[0], command, environment)


def _allow_more_open_files() -> None:
    """A DataLoader takes a descriptor for each tensor on its way, and the usual soft limit is 1,024.

    That limit protects `select`, which takes no higher number. But a new descriptor gets the lowest free number, so
    only a process that would have run out of them gets a higher one.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower ceiling of its own
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _warn_of_script_names(targets: Sequence[str], command: list[str]) -> None:
    scripts = {Path(word).stem for word in command if word.endswith(".py")}
    for target in targets:
        module, _, name = target.partition(":")
        if module in scripts:
            advice = f"For what the script itself defines, write --share __main__:{name}"
            log.warn(f"--share {target} applies only where {module} is imported. {advice}")


def _require_modules(targets: Sequence[str], command: list[str]) -> None:
    """A mistyped --share would otherwise be noticed only when the job has ended.

    A script may add to `sys.path`. So this also looks in the folders around it, and trusts one that says it does.
    """
    scripts = [Path(word).absolute() for word in command if word.endswith(".py") and os.path.isfile(word)]
    if any(b"sys.path" in script.read_bytes() for script in scripts):
        return
    roots = [Path.cwd(), *(folder for script in scripts for folder in list(script.parents)[:2])]
    for target in targets:
        module = target.partition(":")[0]
        if module != "__main__" and not _is_importable(module, roots):
            raise LightCocoError(
                f"--share {target}: there is no module {module}. Check the name, or put its folder on PYTHONPATH."
            )


def _is_importable(module: str, roots: list[Path]) -> bool:
    """Without importing anything."""
    top = module.partition(".")[0]
    installed = find_spec(top)
    if installed and top == module:
        return True
    folders = [Path(each).parent for each in (installed and installed.submodule_search_locations) or ()]
    *packages, last = module.split(".")
    for pattern in ("", "*/", "*/*/"):
        folders += [each.parent for root in roots for name in (top, f"{top}.*") for each in root.glob(pattern + name)]
        if any(PathFinder.find_spec(last, [str(each.joinpath(*packages))]) for each in folders):
            return True
    return False


def _program(name: str) -> list[str]:
    """What runs `name`. Python scripts, torchrun among them, get this Python."""
    if os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py")):
        path: str | None = name
    else:
        beside = shutil.which(name, path=os.path.dirname(sys.executable))
        path = beside if beside and _is_python(beside) else shutil.which(name) or beside
    if path is None:
        raise LightCocoError(f"{name}: no such Python script or command. Name it as you would to a shell or to Python.")
    if _is_python(path):
        return [sys.executable, *_flags(path), path]
    if not os.access(path, os.X_OK):
        raise LightCocoError(f"{name} is not executable. Name its interpreter, as in: lightcoco run bash {name}")
    return [path] if _head(path).startswith((b"#!", b"\x7fELF")) else ["/bin/sh", path]


def _is_python(path: str) -> bool:
    if os.path.isdir(path) or path.endswith(".py"):
        return True
    head = _head(path)
    if head.startswith(b"#!"):
        return b"python" in head.partition(b"\n")[0]
    return not (head.startswith(b"\x7fELF") or path.endswith(".sh"))


def _flags(path: str) -> list[str]:
    """Those of a shebang such as `#!/usr/bin/env -S python -O`. `python x.py` would ignore them."""
    line = "" if os.path.isdir(path) or not os.access(path, os.X_OK) else os.fsdecode(_head(path).partition(b"\n")[0])
    return re.split(r"python\S*", line)[-1].split() if line.startswith("#!") and "python" in line else []


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(512)


def _watched_folder(options: job.RunOptions) -> str:
    """The job's folder. However the job ends, a detached shell prints the notices left in it, and removes it."""
    folder = Path(tempfile.mkdtemp(prefix="lightcoco-run-"))
    (folder / "unmet").mkdir()
    notices = {target: _NOT_CALLED.format(target) for target in options.share}
    notices.update({name: _NOT_LEFT.format(name) for name in options.leave})
    for expectation, notice in {job.SERVED: _NOTHING_SERVED, **notices}.items():
        (folder / "unmet" / log.file_name(expectation)).write_text(f"lightcoco: {notice}\n", encoding="utf-8")
    read_end, write_end = os.pipe()
    watcher = ["/bin/sh", "-c", _WATCHER, "lightcoco-run", str(folder)]
    subprocess.run(watcher, stdin=read_end, stdout=subprocess.DEVNULL, start_new_session=True, check=True)
    os.set_inheritable(write_end, True)
    return str(folder)
