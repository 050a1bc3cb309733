"""Writing new datasets, as JSON or as stores."""

from __future__ import annotations

import logging
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Iterator, NamedTuple

from lightcoco._base.errors import LightCocoError, printable
from lightcoco._base.outputs import Outputs, naming
from lightcoco._base.paths import STORE_SUFFIX, absolute
from lightcoco._base.scratch import scratch_in
from lightcoco._convert.convert import stage_store
from lightcoco._convert.job import Options
from lightcoco._convert.shapes import shape_of_store
from lightcoco._convert.sources.file import Source
from lightcoco._store.document import Members, write_document
from lightcoco._store.reader import Store

logger = logging.getLogger("lightcoco")

SUFFIXES = (".json", ".jsonl", STORE_SUFFIX)
_WORKERS = 2  # more would take the whole command past 400 MiB


class Writer(NamedTuple):
    outputs: Outputs
    claims: ExitStack

    def dataset(self, output: Path, members: Members, like: Store, made_by: str) -> None:
        if output.suffix.lower() == ".jsonl" and not like.is_items:
            raise LightCocoError(f"{output}: an output has its input's shape, not JSON Lines. End the name in .json.")
        if output.suffix.lower() != STORE_SUFFIX:
            with self.outputs.open(output) as file:
                write_document(file, members, like)
            return
        with naming(output), scratch_in(output.parent) as scratch:
            source = _Scratch(scratch / f"{output.stem}.json", made_by)
            with open(source.path, "wb") as file:
                write_document(file, members, like)
            stage_store(
                source, absolute(output), Options(_WORKERS, shapes=(shape_of_store(like),)), self.outputs, self.claims
            )


@contextmanager
def writing() -> Iterator[Writer]:
    """No output is replaced until all are written."""
    with ExitStack() as claims, Outputs() as outputs:
        yield Writer(outputs, claims)


def check_lines(output: Path, like: Store, records: int) -> None:
    """JSON Lines is told from a document by having several lines, or by its name."""
    if like.contents.top_level not in ("lines", "value"):
        return
    if not records and output.suffix.lower() == STORE_SUFFIX:
        raise LightCocoError(f"{output}: no record is left for it, and a store of JSON Lines needs one. Keep more.")
    if records == 1 and like.suffix == ".jsonl" and output.suffix.lower() == ".json":
        logger.warning(
            "lightcoco: %s has one line. To open it as JSON Lines, end its name in .jsonl.", printable(output)
        )


class _Scratch(Source):
    """A file that is gone once it is converted, so the manifest says what made the store instead."""

    def __init__(self, path: Path, made_by: str) -> None:
        super().__init__(path)
        self._made_by = made_by

    @property
    def absolute_name(self) -> str:
        return self._made_by
