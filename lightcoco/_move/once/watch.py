"""Noticing what casts doubt on one build serving every rank.

Only what is direct and cheap to see is watched. The rest, such as a rank that the program has stored earlier, is
covered by the user's word.
"""

from __future__ import annotations

import os
import random
import sys
from contextlib import ExitStack
from typing import Any

from lightcoco._containers import references
from lightcoco._move import watching
from lightcoco._move.once.call import Call
from lightcoco._move.once.effects import EffectsWatch
from lightcoco._move.once.inputs import Reads
from lightcoco._move.once.meeting import Meeting, Outcome
from lightcoco._move.result.layout import Unshareable

_RANK_VARIABLES = {"RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_PROCID", "SLURM_LOCALID", "PMI_RANK"}
_RANK_VARIABLES |= {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"}
_ASKS_FOR_RANK = "it asks for its rank"
_DRAWS = "it draws random numbers"


class BuildWatch(ExitStack):
    """A `with` block around the builder. A doubt is published at once, as the builder may wait for other ranks."""

    def __init__(self, call: Call, meeting: Meeting) -> None:
        super().__init__()
        self._call, self._meeting = call, meeting
        self.reads = Reads(meeting.folder, call, self._doubt)
        self._effects = EffectsWatch()
        self._borrowed = call.borrowed_records()
        self._has_own_generator = False  # one with no seed
        self._rank_variables = _RANK_VARIABLES & os.environ.keys()

    def __enter__(self) -> BuildWatch:
        self._effects.start(self)
        self.reads.start(self)
        self.enter_context(watching.on_collective(lambda: self._doubt("it calls a collective")))
        self.enter_context(watching.before_each_call(type(os.environ), "__getitem__", self._looked_up))
        if c10d := sys.modules.get("torch.distributed.distributed_c10d"):
            self._doubt_on(c10d.ProcessGroup, "rank", _ASKS_FOR_RANK)
        for stream in {sys.stdin, sys.__stdin__}:
            raw = getattr(getattr(stream, "buffer", None), "raw", None)
            for name in ("readinto", "readall"):  # every way of reading a stream ends in one of these
                self._doubt_on(raw, name, "it reads standard input or a pipe")
        self.enter_context(watching.before_each_call(random, "_urandom", lambda size: self._seeding(None)))  # numpy's
        self.enter_context(watching.before_each_call(random.Random, "seed", self._seeding))
        if self._call.options.unasked:
            self.enter_context(watching.before_each_call(os, "urandom", self._drawing))
        return self

    def _doubt_on(self, owner: Any, name: str, reason: str) -> None:
        self.enter_context(watching.before_each_call(owner, name, lambda *_, **__: self._doubt(reason)))

    def _looked_up(self, environment: Any, key: Any) -> None:
        if key in self._rank_variables:
            self._doubt(_ASKS_FOR_RANK)

    def _drawing(self, size: int) -> None:
        if not watching.is_own_call("uuid"):  # as for the name of a scratch file
            self._doubt(_DRAWS)

    def _seeding(self, generator: Any, a: Any = None, *others: Any, **named: Any) -> None:
        if a is None and not watching.is_called_from("importlib", "tempfile"):
            self._has_own_generator = True
            self.reads.note_unseen("it draws from a random generator that has no seed")
            if self._call.options.unasked:
                self._doubt(_DRAWS)

    def _doubt(self, reason: str) -> None:
        self.reads.note_doubt(reason)  # this may be a fork that the builder has made, which cannot publish
        self._meeting.publish(Outcome(reason=reason))

    def outcome(self, box: list[Any]) -> Outcome:
        """After the build, with its result in `box`. Raises the first doubt, if there is any."""
        call = self._call
        if reason := self.reads.first_doubt():
            raise Unshareable(reason)
        if thread := watching.thread_at_work({id(box)}):
            raise Unshareable(f"it leaves the thread {thread!r} at work")
        if name := call.scope.first_change() or call.changed_input():
            raise Unshareable(f"it changes {name}")
        if call.borrowed_records() > self._borrowed:
            raise Unshareable("its result holds records of an argument that is mapped already")
        effects = self._effects.effects()
        if call.options.unasked and effects.draws:
            raise Unshareable(_DRAWS)
        if call.options.unasked and type(box[0]) is list and references.private_parts(box, 0) is None:
            raise Unshareable("the script holds these records elsewhere too")
        return Outcome(
            effects=effects, is_random=self._has_own_generator or bool(effects.draws), stamps=self.reads.stamps_now()
        )
