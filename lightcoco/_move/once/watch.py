"""Noting what a builder reads, and what casts doubt on one build serving every rank.

Only what is direct and cheap to see is watched. The rest, such as a rank that the program has stored earlier, is
covered by the user's word.
"""

from __future__ import annotations

import os
import pickle
import random
import re
import stat
import sys
from contextlib import suppress
from functools import partial
from importlib.util import source_from_cache
from typing import Any, BinaryIO

import numpy as np

from lightcoco._containers import references
from lightcoco._move import folders, watching
from lightcoco._move.once import inputs
from lightcoco._move.once.call import Call
from lightcoco._move.once.effects import CATALOGS, Effects
from lightcoco._move.once.meeting import Meeting, Outcome
from lightcoco._move.peers import JOB_VARIABLE
from lightcoco._move.result.layout import Unshareable

# The kinds of note, besides those of inputs.py.
WRITTEN = "written"  # a path
NOT_SHARED, NOT_KEPT = "not shared", "not kept"  # each with its reason

_RANK_VARIABLES = {"RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "SLURM_LOCALID", "PMI_RANK"}
_RANK_VARIABLES |= {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"}
_NOT_DATA = ("/proc/", "/sys/", "/dev/null", "/dev/urandom", "/dev/tty")
_OUR_FILES = re.compile(rf"/{folders.top_name()}/|\.lightcoco/g-\w+/cache\b")  # results, and a store's indexes
_ASKS_FOR_RANK = "it asks for its rank"
_READS_A_PIPE = "it reads standard input or a pipe"
_DRAWS = "it draws random numbers"
_NO_SEED = "it draws from a random generator that has no seed"
_NO_NOTES = "what it reads cannot be noted, since the cache directory is full or was emptied"


class Watch(watching.Watches):
    """A `with` block around the builder. The notes go through a file, so that those of a forked pool count too."""

    def __init__(self, call: Call, meeting: Meeting) -> None:
        super().__init__()
        self.notes: inputs.Stamps = {}  # once the block has ended. Each stamp is from when the thing was first read
        self._call, self._meeting = call, meeting
        self._seen: set[tuple[str, str]] = set()
        self._log: BinaryIO | None = None
        self._rank_variables = _RANK_VARIABLES & os.environ.keys()
        self._borrowed = call.borrowed_records()
        self.effects = Effects()

    def __enter__(self) -> Watch:
        self.effects.start(self)
        with suppress(OSError):  # `note` and `_read_notes` find out
            self._log = self.enter_context(open(self._meeting.folder / "notes", "ab", buffering=0))
            self._log.truncate(0)
        self.callback(self._read_notes)
        for path in self._call.options.depends_on:
            self.note_path(inputs.DEPENDENCY, path)
        self.enter_context(watching.on_file_event(self._file_event))
        self.enter_context(watching.on_collective(lambda: self._doubt("it calls a collective")))
        if c10d := sys.modules.get("torch.distributed.distributed_c10d"):
            self.before(c10d.ProcessGroup, "rank", lambda *_: self._doubt(_ASKS_FOR_RANK))
        for name in ("__getitem__", "__setitem__", "__delitem__"):
            self.before(type(os.environ), name, self._variable_used)
        if catalogs := sys.modules.get(CATALOGS):
            self.before(catalogs.Metadata, "__getattribute__", self._metadata_used)
        for stream in {sys.stdin, sys.__stdin__}:
            raw = getattr(getattr(stream, "buffer", None), "raw", None)
            for name in ("readinto", "readall"):  # every way of reading a stream ends in one of these
                self.before(raw, name, lambda *_: self._doubt(_READS_A_PIPE))
        self.before(random, "getstate", partial(self._looking, inputs.GENERATOR, "Python"))
        self.before(np.random, "get_state", partial(self._looking, inputs.GENERATOR, "numpy"))
        for owner in map(sys.modules.get, ("torch", "torch.random")):
            self.before(owner, "get_rng_state", partial(self._looking, inputs.GENERATOR, "torch"))
            self.before(owner, "initial_seed", partial(self._looking, inputs.SEED, "torch"))
        self.before(random, "_urandom", lambda size: self._seeding(None))  # numpy's way to a seed
        self.before(random.Random, "seed", self._seeding)
        if self._call.options.unasked:
            self.before(os, "urandom", self._drawing)
        return self

    def note(self, kind: str, name: str) -> None:
        if (kind, name) in self._seen:
            return
        self._seen.add((kind, name))
        entry = pickle.dumps(((kind, name), inputs.stamp(kind, name)))
        with suppress(OSError, ValueError):
            if self._log and self._log.write(entry) == len(entry):
                return
        self._meeting.publish(Outcome(reason=_NO_NOTES))

    def note_path(self, kind: str, path: Any) -> None:
        path = os.path.join(os.getcwd(), os.fsdecode(path))
        if not path.startswith(_NOT_DATA) and not _OUR_FILES.search(path):
            self.note(kind, path)

    def noted(self, kind: str) -> list[str]:
        return [name for each, name in self.notes if each == kind]

    def _read_notes(self) -> None:
        try:
            with suppress(EOFError), folders.open_own(self._meeting.folder / "notes") as log:
                while True:
                    self.notes.setdefault(*pickle.load(log))
        except (OSError, pickle.UnpicklingError):
            self._meeting.publish(Outcome(reason=_NO_NOTES))
        for library in self.effects.restored:  # the builder took that state in order to put it back
            self.notes.pop((inputs.GENERATOR, library), None)

    def _doubt(self, reason: str) -> None:
        self.note(NOT_SHARED, reason)  # this may be a fork that the builder has made, which cannot publish
        self._meeting.publish(Outcome(reason=reason))  # at once, since the builder may be about to wait for the others

    def _file_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = "." if arguments[0] is None else arguments[0]
        flags = arguments[2] if event == "open" else os.O_RDONLY
        if (isinstance(path, int) and path != 0) or flags & os.O_DIRECTORY:  # other descriptors are the builder's own
            return
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            if path != 0:
                self.note_path(WRITTEN, path)
        elif watching.caller("lightcoco.").startswith("importlib._bootstrap"):
            if event == "open":
                self.note_path(inputs.MODULE, _source_of(os.fsdecode(path)))
        elif path == 0 or _is_pipe(path):
            self._doubt(_READS_A_PIPE)
        elif event.startswith("os."):
            self.note_path(inputs.FOLDER, path)
        elif event == "open" or not os.path.isdir(path):  # a source whose store is current is named, and never opened
            self.note_path(inputs.FILE, path)

    def _variable_used(self, environment: Any, name: Any, *_: Any) -> None:
        if name in self._rank_variables:
            self._doubt(_ASKS_FOR_RANK)
        elif type(name) is str and name != JOB_VARIABLE:
            self.note(inputs.VARIABLE, name)

    def _metadata_used(self, metadata: Any, key: str) -> None:
        """A dataset's metadata counts as a whole. Setting a value reads it first."""
        self.note(inputs.METADATA, object.__getattribute__(metadata, "name"))

    def _looking(self, kind: str, library: str, *_: Any, **__: Any) -> None:
        """A generator's seed or state is an input, since the builder may start a generator of its own from it."""
        if not watching.caller().startswith("lightcoco."):
            self.note(kind, library)

    def _drawing(self, size: int) -> None:
        if not watching.caller("uuid").startswith("lightcoco."):  # as for the name of a scratch file
            self._doubt(_DRAWS)

    def _seeding(self, generator: Any, a: Any = None, *others: Any, **named: Any) -> None:
        if a is None and not watching.is_called_from("importlib", "tempfile"):
            self.note(NOT_KEPT, _NO_SEED)

    def stamps_for_ranks(self) -> inputs.Stamps:
        """Another rank finds files as the builder has left them, and its own variables as the builder found them.

        A path that was only asked about is left out, since a log that the ranks write may be among those.
        """
        found = {key: was for key, was in self.notes.items() if key[0] in inputs.IN_PROCESS}
        return {**found, **{key: inputs.stamp(*key) for key in self.notes if key[0] in inputs.ON_DISK}}

    def outcome(self) -> Outcome:
        """After the build. Raises the first doubt, if there is any."""
        call, box, published = self._call, self._call.box, self._meeting.outcome
        if doubts := [published.reason] if published else self.noted(NOT_SHARED):
            raise Unshareable(doubts[0])
        if thread := watching.thread_at_work({id(box)}):
            raise Unshareable(f"it leaves the thread {thread!r} at work")
        if name := call.first_change():
            raise Unshareable(f"it changes {name}")
        if call.borrowed_records() > self._borrowed:
            raise Unshareable("its result holds records of an argument that is mapped already")
        effects = self.effects.pickled()
        is_random = self.effects.has_drawn() or _NO_SEED in self.noted(NOT_KEPT)
        if call.options.unasked and is_random:
            raise Unshareable(_DRAWS)
        if call.options.unasked and type(box[0]) is list and references.private_parts(box, 0) is None:
            raise Unshareable("the script holds these records elsewhere too")
        return Outcome(effects=effects, is_random=is_random, stamps=self.stamps_for_ranks())


def _source_of(path: str) -> str:
    with suppress(ValueError):
        return source_from_cache(path)
    return path


def _is_pipe(path: Any) -> bool:
    with suppress(OSError, ValueError):
        return stat.S_ISFIFO(os.stat(path).st_mode)
    return False
