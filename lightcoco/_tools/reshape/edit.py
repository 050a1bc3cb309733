"""A dataset with each record passed through the user's function."""

from __future__ import annotations

import json
import os
import tempfile
from array import array
from functools import partial
from itertools import accumulate, chain
from typing import Any, BinaryIO, Callable, Iterator

import numpy as np

from lightcoco._base import log
from lightcoco._base.errors import RecordError, shown
from lightcoco._base.lazy import cached_property
from lightcoco._base.outputs import naming
from lightcoco._base.paths import PathLike
from lightcoco._convert.sources.members import LINKS
from lightcoco._kernel import dumps
from lightcoco._places.uploads import uploads
from lightcoco._store.block import Block, Record
from lightcoco._store.document import Members
from lightcoco._store.hazards import repeated_annotation_keys
from lightcoco._store.ids import identity
from lightcoco._store.manifest import TABLES
from lightcoco._store.orders import file_order
from lightcoco._store.reader import Store
from lightcoco._tools.reading import marked_tally, open_input
from lightcoco._tools.reshape import references
from lightcoco._tools.reshape.renumber import repeats_in
from lightcoco._tools.reshape.rewrite import DatasetWriter, Rewrite, checked_dataset, folder_for_copies

_BATCH = 256  # records that are read before their memory is given back


@uploads("output")
def edit(path: PathLike, output: PathLike, function: Callable[[Record], Record | None]) -> dict[str, Any]:
    """Write what `function` makes of each record, and return the output's path and counts.

    Args:
        path: A store or an annotation file.
        output: A name that ends in `.json` or `.lightcoco`.
        function: Gets each image with its `annotations`, in file order. It returns that record or another, or None to
            drop the image and its annotations.
    """
    target = checked_dataset(output)
    store = open_input(path, target)
    if "images" not in store.tables:
        raise RecordError(
            f'{store.path}: there is no "images" list, as in a results file, so there are no records to edit. Add the '
            "results to their images first, with `lightcoco merge --same-images`."
        )
    temporary: Any = partial(
        tempfile.TemporaryFile, buffering=1 << 18, dir=folder_for_copies(target), prefix=".staging-"
    )
    with naming(target), temporary() as images, temporary() as annotations:
        edited = _Edited(store, [images, annotations])
        for block, row in _in_file_order(store):
            edited.apply(function, block, row)
        edited.finish()
        with DatasetWriter(store.access) as writer:
            report = edited.write(writer, target, "edit")
    if store.images.count and not report["images"]:
        log.warn(f"{target} has no images: the function returned None for every record. End it with `return record`.")
    return report


def _in_file_order(store: Store) -> Iterator[tuple[Block, int]]:
    order = file_order(store, "images")
    for low in range(0, len(order), _BATCH):
        places = list(map(store.locate, order[low : low + _BATCH]))
        yield from places
        for block in {block for block, _ in places}:
            block.release()


class _Edited(Rewrite):
    """One call of the function gives rows of both tables, so all rows wait in files until it has seen every record."""

    def __init__(self, store: Store, files: list[BinaryIO]) -> None:
        super().__init__(store)
        self._spills = {table: _SpilledRows(file, len(self.keep[table])) for table, file in zip(TABLES, files)}
        self._counts = np.zeros(store.record_count, np.int64)  # of the annotations that each record gives
        self._shared_ids: dict[int, Any] = {}  # of images that repeat an id, by the record that holds their annotations
        self._moved = np.zeros(store.record_count, bool)  # the records that were given a new id
        self._keys = store.marks(lambda block: block.id_keys("images")[0]).astype(np.int64)  # of the output's ids
        self._claims_id = store.marks(lambda block: block.id_keys("images")[1])
        self._annotation_keys = array("q")  # of the output's ids
        # The images' new ids are kept only if something besides `image_id` may refer to them.
        self._links = [field for field in LINKS if field in store.images.fields]
        mentions = (references.mentions(store, key, {self.table_keys[0]: True}) for key in store.member_keys)
        self._has_references = self._links or any(mentions)
        self._new_ids: dict[Any, Any] = {}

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
            image, new_id = dict(result), result.get("id")
            if in_table and "annotations" not in result:
                raise ValueError('the returned dict has no "annotations". To remove them all, give it an empty list')
            annotations = _with_image_id(image.pop("annotations") if in_table else [], self.store, old_id, new_id)
            if in_table and nested is not ...:
                image = {**result, "annotations": nested}
            text, texts = dumps(image), list(map(dumps, annotations))
        except Exception as error:
            position = block.records["position"][row]
            name = f"{self.table_keys[0]}[{position}] (id {shown(old_id)})"
            name = f"record {position} (from 0)" if self.store.is_items else name
            raise RecordError(f"{self.store.path}: editing {name}: {type(error).__name__}: {error}") from error
        index, holder_index = block.records.start + row, block.records.start + holder
        self._spills["images"].put(index, [text])
        # Images that repeat an id hold one set of annotations. It goes to the id that the first of them is given.
        is_later = holder_index in self._shared_ids
        has_copies = is_later and self._shared_ids[holder_index] != new_id
        if holder != row:
            self._shared_ids.setdefault(holder_index, new_id)
        if is_later and not has_copies:
            self._claims_id[index] = False  # an earlier image with this id has claimed it
        elif (has_copies or new_id != old_id) and not self.store.is_items and (pair := identity(new_id)):
            self._keys[index], self._moved[index], self._claims_id[index] = pair[0], True, True
            if self._has_references and identity(old_id):
                self._new_ids[old_id] = new_id
        if not is_later or has_copies:
            self._annotation_keys.extend(pair[0] for each in annotations if (pair := identity(each.get("id", []))))
        spill = self._spills["annotations"]
        if originals and not has_copies:
            self._counts[holder_index] = len(texts)
            first = block.annotations.start + block.span(holder).start
            spill.put(first, _in_original_places(originals, annotations, texts))
        elif texts:
            spill.put(len(spill.starts), texts)

    def finish(self) -> None:
        for block in self.store.scan():
            for row in np.flatnonzero(~block.is_image()).tolist():  # orphans
                span = block.span(row)
                texts = block.annotation_texts(np.arange(span.start, span.stop))
                self._spills["annotations"].put(block.annotations.start + span.start, texts)
                self._counts[block.records.start + row] = len(texts)
        for table, spill in self._spills.items():
            spill.file.flush()
            self.keep[table] = np.asarray(spill.lengths)[: len(self.keep[table])] > 0
        if self._moved.any():
            self._refuse_taken_ids()
        self._refuse_new_repeats()
        references.forget_dropped_images(self)
        references.follow_in_members(self, {self.table_keys[0]: self._new_ids})

    def _refuse_new_repeats(self) -> None:
        repeated = repeats_in(np.sort(np.asarray(self._annotation_keys)))
        for old in repeated_annotation_keys(self.store) if len(repeated) else ():
            repeated = np.setdiff1d(repeated, old)
        if len(repeated):
            raise RecordError(
                f"{self.store.path}: the function gave one id to several annotations, and pycocotools would find only "
                f"the last of them ({len(repeated):,} ids in all). Give each new annotation an id of its own."
            )

    def _refuse_taken_ids(self) -> None:
        """A new id must not be that of another image in the output, nor one that an orphan refers to."""
        store = self.store
        keys = np.sort(self._keys[self._claims_id & (self.keep["images"] | ~store.marks(Block.is_image))])
        pooled = self._moved & np.isin(self._keys, repeats_in(keys))
        if pooled.any():
            tally = marked_tally(store, "images", "id", pooled)
            raise RecordError(
                f"{store.path}: {tally} was changed to the id of another image or of an orphan annotation, which would "
                "pool their annotations. Give each image an id of its own."
            )

    def count(self, table: str) -> int:
        return int(self._counts.sum()) + len(self._appended()) if table == "annotations" else super().count(table)

    def read(self, table: str, block: Block, rows: np.ndarray) -> list[bytes]:
        texts = self._spills[table].get(block.table(table).start + rows)
        if table == "images" and self._links and self._new_ids:
            return list(map(self._relinked, texts, block.images_at(rows)))
        return texts

    def _relinked(self, text: bytes, original: Record) -> bytes:
        """A link to another frame follows that frame's new id, unless the function has changed the link itself."""
        image = json.loads(text)
        for field in self._links:
            if identity(old := original.get(field, [])) and image.get(field, []) == old:
                if old not in self._new_ids and old in self._given_ids:
                    raise RecordError(
                        f"{self.store.path}: the image with id {shown(original.get('id'))} has {field} {shown(old)}. "
                        "That frame is gone, and another was given its id. Change or remove the link too."
                    )
                image[field] = self._new_ids.get(old, old)
        return dumps(image)

    @cached_property
    def _given_ids(self) -> set[Any]:
        return set(self._new_ids.values())

    def document(self) -> Members:
        members = super().document()
        if rows := self._appended():
            batches = (rows[low : low + _BATCH] for low in range(0, len(rows), _BATCH))
            members["annotations"] = chain(self.texts("annotations"), map(self._spills["annotations"].get, batches))
        return members

    def _appended(self) -> range:
        """The rows of the annotations that were given to images that had none."""
        return range(self.store.annotations.count, len(self._spills["annotations"].starts))


def _with_image_id(annotations: Any, store: Store, old_id: Any, new_id: Any) -> list[Record]:
    """Set `image_id` in the annotations that lack it, and update it where the image's id has changed."""
    if not isinstance(annotations, (list, tuple)) or not all(isinstance(each, dict) for each in annotations):
        raise TypeError(f"annotations must be a list of dicts, not {shown(annotations)}")
    field, moved = store.owner_field, repr(old_id) != repr(new_id)
    return [
        {**each, field: new_id} if field not in each or (moved and each[field] == old_id) else each
        for each in annotations
    ]


def _in_original_places(originals: list[Record], annotations: list[Record], texts: list[bytes]) -> list[bytes]:
    """For each original annotation, the JSON to write where it stood: of none, one or several annotations.

    A new or reordered annotation is written after the one that precedes it in `annotations`.
    """

    def key(annotation: Record) -> Any:
        return repr(annotation["id"]) if "id" in annotation else id(annotation)

    if len(texts) == len(originals):
        return texts
    places, place = {key(each): index for index, each in enumerate(originals)}, 0
    groups: list[list[bytes]] = [[] for _ in originals]
    for annotation, text in zip(annotations, texts):
        place = max(place, places.get(key(annotation), 0))
        groups[place].append(text)
    return list(map(b", ".join, groups))


class _SpilledRows:
    """The new JSON of a table's rows, kept in a file: rows are made in one order and written in another."""

    def __init__(self, file: BinaryIO, rows: int) -> None:
        self.file, self.starts, self.lengths = file, array("q", [0]) * rows, array("q", [0]) * rows
        self._size = 0

    def put(self, row: int, texts: list[bytes]) -> None:
        """Store the texts of consecutive rows, starting at `row`. Rows past the end are added."""
        lengths = array("q", map(len, texts))
        starts = array("q", accumulate(lengths, initial=self._size))
        self._size = starts.pop()
        self.starts[row : row + len(texts)], self.lengths[row : row + len(texts)] = starts, lengths
        self.file.write(b"".join(texts))

    def get(self, rows: Any) -> list[bytes]:
        starts, lengths = np.asarray(self.starts)[rows], np.asarray(self.lengths)[rows]
        low, high, descriptor = starts.min(), (starts + lengths).max(), self.file.fileno()
        if high - low > 2 * lengths.sum():  # scattered
            return [os.pread(descriptor, length, start) for start, length in zip(starts.tolist(), lengths.tolist())]
        data = os.pread(descriptor, high - low, low)
        return [data[start : start + length] for start, length in zip((starts - low).tolist(), lengths.tolist())]
