"""For `cache=True`: the inputs that reach a builder otherwise than through a file that Python opens.

Each is either noted, so that a later job can compare it, or is a reason not to keep the result.
"""

from __future__ import annotations

import gc
import http.client
import os
import pathlib
import socket
import subprocess
from contextlib import ExitStack
from typing import Any, Callable

from lightcoco._move.once.c_reads import CReads
from lightcoco._move.once.call import Call
from lightcoco._move.watching import before_each_call, is_called_from, is_own_call

_PATH_MODULES = ("genericpath", "posixpath", "pathlib")
_CURE = "Name what it reads in depends_on"


def watch_paths(watches: ExitStack, call: Call, note: Callable[[Any], None]) -> None:
    """Note each path that the builder asks about, and each file that it is given, which C code may open."""
    given = [*call.arguments, *call.named.values(), *call.scope.values()]
    given += gc.get_referents(*call.existing)  # what is inside those, as in `args.file`
    for path in {os.fspath(each) for each in given if issubclass(type(each), (str, pathlib.PurePath))}:
        for each in filter(os.path.isfile, [path, os.path.join(path, "data.mdb")]):  # LMDB is given a folder
            note(each)

    def asked(path: Any = None, *_: Any, **named: Any) -> None:
        is_path = isinstance(path, (str, bytes, os.PathLike)) and named.get("dir_fd") is None
        if is_path and not is_own_call(*_PATH_MODULES) and not is_called_from("importlib"):
            note(path)

    # Before Python 3.11, pathlib has its own references to these functions.
    for owner in filter(None, [os, getattr(pathlib, "_normal_accessor", None)]):
        for name in ("stat", "lstat", "access", "readlink"):
            original = getattr(owner, name, None)
            watches.enter_context(before_each_call(owner, name, asked))
            for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):  # which shutil asks
                if original in functions:
                    functions.add(getattr(owner, name))
                    watches.callback(functions.discard, getattr(owner, name))


class OtherWays:
    """Notices ways of reading that leave no path to compare. `depends_on` is the user's word that it covers those."""

    def __init__(self, watches: ExitStack, call: Call, refuse: Callable[[str], None], has_forked: Callable[[], Any]):
        self._refuse = refuse
        self._hits = {each: each.cache_info().hits for each in call.scope.caches if each.cache_info().currsize}
        CReads(watches, lambda: self._note("it reads through C code"), has_forked)
        watches.callback(self._finish)
        watches.enter_context(before_each_call(socket.socket, "connect", self._connecting))
        for owner, name, reason in [
            (http.client.HTTPConnection, "putrequest", "it uses the network"),
            (subprocess.Popen, "_execute_child", "it runs another program"),
            (os, "system", "it runs another program"),
        ]:
            watches.enter_context(before_each_call(owner, name, lambda *_, reason=reason, **__: self._note(reason)))

    def _note(self, reason: str) -> None:
        if not is_called_from("importlib"):
            self._refuse(f"{reason}, and a change there cannot be seen. {_CURE}")

    def _connecting(self, connection: socket.socket, address: Any) -> None:
        if connection.family != socket.AF_UNIX:
            self._note("it uses the network")

    def _finish(self) -> None:
        for function, hits in self._hits.items():
            if function.cache_info().hits > hits:
                self._note(f"it uses what {function.__name__} had read and cached before")
