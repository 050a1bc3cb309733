"""A dataset with each record passed through the user's function."""

from __future__ import annotations

import logging
import os
import tempfile
from array import array
from itertools import chain, groupby
from typing import Any, BinaryIO, Callable, Iterator

import numpy as np

from lightcoco._base.errors import RecordError, printable, shown
from lightcoco._base.outputs import checked_output, naming
from lightcoco._base.paths import STANDARD_STREAM, PathLike
from lightcoco._convert.guard import refuse_overwrite
from lightcoco._convert.places.outputs import uploads
from lightcoco._kernel import dumps
from lightcoco._open import open_store
from lightcoco._store.block import Block, Record
from lightcoco._store.document import Members, Pieces
from lightcoco._store.manifest import TABLES
from lightcoco._store.orders import file_order
from lightcoco._store.reader import Store
from lightcoco._tools.reshape.output import SUFFIXES, writing
from lightcoco._tools.reshape.rewrite import Rewrite, within

logger = logging.getLogger("lightcoco")

_RESIDENT_RECORDS = 256  # read before their pages are given back


@uploads("output")
def edit(path: PathLike, output: PathLike, function: Callable[[Record], Record | None]) -> dict[str, Any]:
    """Write what `function` makes of each record, and return the output's path and counts.

    Args:
        path: A store or an annotation file.
        output: A name that ends in `.json` or `.lightcoco`.
        function: Gets each image with its `annotations`, in file order. It returns that record or another, or None to
            drop the image and its annotations.
    """
    target, store = checked_output(output, SUFFIXES), open_store(path)
    refuse_overwrite(target, path, store)
    if "images" not in store.tables:
        raise RecordError(
            f'{store.path}: there is no "images" list, as in a results file, so there are no records to edit. Add the '
            "results to their images first, with `lightcoco merge --same-images`."
        )
    folder = None if output == STANDARD_STREAM else target.parent
    with naming(target), tempfile.TemporaryFile(dir=folder, prefix=".staging-") as spill:
        edited = _Edited(store, spill)
        for block, row in _in_file_order(store):
            edited.apply(function, block, row)
        edited.finish()
        with writing() as writer:
            report = edited.write(writer, target, "edit")
    if store.images.count and not report["images"]:
        logger.warning("lightcoco: %s has no images: the function returned None for every record.", printable(target))
    return report


def _in_file_order(store: Store) -> Iterator[tuple[Block, int]]:
    order = file_order(store, "images")
    for low in range(0, len(order), _RESIDENT_RECORDS):
        places = list(map(store.locate, order[low : low + _RESIDENT_RECORDS]))
        yield from places
        for block in {block for block, _ in places}:
            block.release()


class _Edited(Rewrite):
    """One call gives rows of both tables, so they wait in a file, each under the row whose place it takes."""

    def __init__(self, store: Store, spill: BinaryIO) -> None:
        super().__init__(store)
        self._spill, self._size = spill, 0
        # For each row, where its JSON starts in the file, how long it is, and how many records it holds.
        self._spans = {table: np.zeros((len(marks), 3), np.int64) for table, marks in self.keep.items()}
        self._appended = array("q")  # the same, for the annotations of images that had none
        self._new_ids: dict[int, Any] = {}  # of images that repeat an id, by the record that holds their annotations

    def apply(self, function: Callable[[Record], Any], block: Block, row: int) -> None:
        record, originals, _ = block.read(row)
        holder, old_id, nested = block.holder(row), record.get("id"), record.get("annotations", ...)
        if holder != row:
            originals = block.annotations_of(holder)
        in_table = bool(originals) or (nested is ... and not self.store.is_items)  # as the coco format has it
        if in_table:
            record["annotations"] = list(originals)
        try:
            result = function(record)
            if result is None:
                return
            if not isinstance(result, dict):
                raise TypeError(f"the function must return a dict or None, not {shown(result)}")
            image = dict(result)
            annotations = image.pop("annotations", []) if in_table else []
            annotations = _owned(annotations, self.store.owner_field, old_id, image.get("id"))
            if in_table and nested is not ...:
                image = {**result, "annotations": nested}
            text, texts = dumps(image), list(map(dumps, annotations))
        except Exception as error:
            position = block.records["position"][row]
            name = f"{self.table_keys[0]}[{position}] (id {shown(old_id)})"
            name = f"record {position} (from 0)" if self.store.is_items else name
            raise RecordError(f"{self.store.path}: editing {name}: {type(error).__name__}: {error}") from error
        self._spans["images"][block.records.start + row] = self._put([text])
        spans = within(block, "annotations", self._spans["annotations"])[block.span(holder)]
        # Images that go on sharing an id share their annotations: those of the last. One with a new id has its own.
        key = block.records.start + holder
        if (holder != row or key in self._new_ids) and self._new_ids.setdefault(key, image.get("id")) != image.get(
            "id"
        ):
            spans = spans[:0]
        if len(spans) == len(texts) > 0:
            spans[:] = [self._put([text]) for text in texts]
        elif len(spans):
            spans[:] = 0
            for place, group in groupby(zip(_places(originals, annotations), texts), key=lambda pair: pair[0]):
                spans[place] = self._put([text for _, text in group])
        elif texts:
            self._appended.extend(self._put(texts))

    def _put(self, texts: list[bytes]) -> tuple[int, int, int]:
        length = self._spill.write(b", ".join(texts))
        self._size += length
        return self._size - length, length, len(texts)

    def finish(self) -> None:
        for block in self.store.scan():
            (orphans,) = np.nonzero(~block.is_image()[block.owners()])
            for row, text in zip(orphans.tolist(), block.annotation_texts(orphans)):
                self._spans["annotations"][block.annotations.start + row] = self._put([text])
        self._spill.flush()
        self.keep = {table: self._spans[table][:, 2] > 0 for table in TABLES}

    def count(self, table: str) -> int:
        return int(self._spans[table][:, 2].sum()) + (sum(self._appended[2::3]) if table == "annotations" else 0)

    def read(self, table: str, block: Block, rows: np.ndarray) -> list[bytes]:
        starts, lengths, _ = within(block, table, self._spans[table])[rows].T.tolist()
        descriptor = self._spill.fileno()
        return [os.pread(descriptor, length, start) for start, length in zip(starts, lengths)]

    def document(self) -> Members:
        members = super().document()
        if self._appended:
            spans = zip(self._appended[0::3], self._appended[1::3])
            appended: Pieces = ([os.pread(self._spill.fileno(), length, start)] for start, length in spans)
            members["annotations"] = chain(self.texts("annotations"), appended)
        return members


def _owned(annotations: Any, field: str, old_id: Any, new_id: Any) -> list[Record]:
    """Annotations follow their image to a new id, and new ones need not name it."""
    if not isinstance(annotations, (list, tuple)) or not all(isinstance(each, dict) for each in annotations):
        raise TypeError(f"annotations must be a list of dicts, not {shown(annotations)}")
    moved = repr(old_id) != repr(new_id)
    return [
        {**each, field: new_id} if field not in each or (moved and each[field] == old_id) else each
        for each in annotations
    ]


def _places(originals: list[Record], annotations: list[Record]) -> Iterator[int]:
    """Whose place in the file each annotation takes: its own, unless it is new or now comes after a later one."""

    def key(annotation: Record) -> Any:
        return repr(annotation["id"]) if "id" in annotation else id(annotation)

    places, place = {key(each): index for index, each in enumerate(originals)}, 0
    for annotation in annotations:
        place = max(place, places.get(key(annotation), 0))
        yield place
