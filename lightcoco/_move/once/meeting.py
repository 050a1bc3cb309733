"""Where the ranks that make one call find out who builds, and what became of the build."""

from __future__ import annotations

import os
import pickle
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, NamedTuple, TextIO

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError
from lightcoco._move import folders, peers, turns
from lightcoco._move.once.inputs import Stamps
from lightcoco._move.result.layout import MappedFile

_ANNOUNCE_SECONDS = 2.0
_REMIND_SECONDS = 60.0

_open_ended: list[Meeting] = []


class Outcome(NamedTuple):
    """It has one of a file, a reason and an error."""

    file: str = ""  # the name of the result
    reason: str = ""  # why each rank must build for itself
    error: bytes = b""  # a pickled exception
    effects: bytes = b""  # for `effects.replay`
    is_random: bool = False  # whether the builder has drawn from any generator
    stamps: Stamps = {}  # of what the builder read, as it left them  # noqa: RUF012


class Meeting:
    """A folder that lasts while any rank lives that has made the call, or is awaited. Whoever holds its lock builds."""

    def __init__(self, key: str) -> None:
        self._lease = folders.Lease(folders.node_folder() / f"call-{key}").until_exit()
        self.folder = self._lease.folder
        self.outcome: Outcome | None = None
        self.files: list[MappedFile] = []  # of the result
        self.peers = peers.find()
        self._lock: TextIO | None = None
        self._pid = os.getpid()

    def __enter__(self) -> Meeting:
        return self

    def __exit__(self, *error: Any) -> None:
        self.publish(Outcome(reason="the process that was building it was interrupted"))
        self.leave()

    def admits(self) -> bool:
        """False if those who have come here are another job: they have this one's rank, or ended before it began."""
        came, awaited = self._marks("came"), self._marks(peers.AWAITED)
        if came and not any(map(peers.is_alive, came)) and awaited.isdisjoint([self.peers.me, self.peers.launcher]):
            return False
        for place, names in peers.claims().items():
            with suppress(FileExistsError):
                (self.folder / f"rank-{place}").symlink_to(names[0])
            if os.readlink(self.folder / f"rank-{place}") not in names:
                return False
        return True

    def keep_for_peers(self, folder: Path) -> None:
        with suppress(OSError):
            (folder / f"{peers.AWAITED}-{self.folder.name}").symlink_to(self.folder / peers.AWAITED)

    def leave(self) -> None:
        """This process has what it came for. From now on, the outcome stays for the ranks that have not."""
        if os.getpid() == self._pid:
            for file in self.files:
                self.keep_for_peers(file.path.parent)
            self._await(self.peers)
            if not self.peers.is_complete:
                _open_ended.append(self)
                folders.at_exit(_await_those_started_since)
        self.files = []

    def _await(self, ranks: peers.Peers) -> None:
        with suppress(OSError), self._lease.locked("peers"):
            self._mark("came", {ranks.me})
            came = self._marks("came")
            is_over = ranks.total is not None and len(came) >= ranks.total
            for name in self._marks(peers.AWAITED):
                if is_over or name in came:
                    (self.folder / peers.AWAITED / name).unlink(missing_ok=True)
            if not is_over:
                self._mark(peers.AWAITED, {*ranks.others, *filter(None, [ranks.launcher])} - came)

    def _marks(self, kind: str) -> set[str]:
        return {path.name for path in self.folder.glob(f"{kind}/*")}

    def _mark(self, kind: str, names: set[str]) -> None:
        (self.folder / kind).mkdir(exist_ok=True)
        for name in names:
            (self.folder / kind / name).touch()

    def wait(self, name: str, on_delay: Callable[[], None]) -> None:
        """Until there is an outcome, or this process holds the lock."""
        announce, has_waited = time.monotonic() + _ANNOUNCE_SECONDS, False
        file = open(self.folder / "lock", "a+")  # noqa: SIM115
        try:
            for _ in turns.pauses():
                is_locked = folders.try_lock(file)
                if (self.folder / "outcome").exists():
                    self.outcome = folders.unpickle(self.folder / "outcome")
                    return
                file.seek(0)
                builder = file.read()
                if is_locked and builder and has_waited:
                    hint = "perhaps for lack of memory: one load must fit on the node"
                    raise LightCocoError(f"process {builder} was killed while it was building {name}, {hint}")
                if is_locked:
                    file.truncate(0)
                    print(os.getpid(), end="", file=file, flush=True)
                    self._lock = file
                    return
                on_delay()
                has_waited = True
                if time.monotonic() > announce:
                    announce += _REMIND_SECONDS
                    log.warn(f"process {self._pid} waits for process {builder} to build {name}")
        finally:
            if self._lock is None:
                file.close()

    def publish(self, outcome: Outcome) -> None:
        """Lets the other ranks go on. Only the first outcome counts, and none of a fork that the builder has made."""
        if self._lock is None or os.getpid() != self._pid:
            return
        lock, self._lock, self.outcome = self._lock, None, outcome
        with suppress(OSError), lock:  # on a full disk, the next rank finds no outcome and builds
            lock.truncate(0)
            (self.folder / "partial").write_bytes(pickle.dumps(outcome))
            (self.folder / "partial").replace(self.folder / "outcome")


def _await_those_started_since() -> None:
    """Not those that were awaited before: one that is ending has taken its mark away, and would not do so again."""
    ranks = peers.find()
    for meeting in _open_ended:
        new = [each for each in ranks.others if each not in meeting.peers.others]
        if new and meeting._pid == os.getpid():
            meeting._await(ranks._replace(others=new))
