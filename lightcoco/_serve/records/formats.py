"""What a record format is, and the plain COCO one."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence, Tuple

import numpy as np

from lightcoco._base.errors import RecordError
from lightcoco._store import traits
from lightcoco._store.block import Block, Record
from lightcoco._store.orders import file_order
from lightcoco._store.reader import Store
from lightcoco._store.traits import Trait

Locator = Callable[[int], Tuple[Block, int]]
Builder = Callable[[Block, int], Record]


class Refusal(NamedTuple):
    """Records that a format cannot serve."""

    trait: Trait
    fix: str
    even_if_dropped: bool = False


class Format:
    """A format holds options only, never a store: it is pickled with the dataset."""

    name = ""
    refusals: tuple[Refusal, ...] = ()
    drops_empty_images = False

    def images(self, store: Store) -> Sequence[int]:
        """The rows of the format's images, in its order."""
        raise NotImplementedError

    def locator(self, store: Store) -> Locator:
        return store.locate

    def builder(self, store: Store) -> Builder:
        raise NotImplementedError

    def selection_key(self) -> Any:
        """Everything that `served`, `crowds` and `keypoints` depend on. It names cached views."""
        return self.name

    def served(self, block: Block) -> np.ndarray:
        """Which annotations appear in records."""
        return np.ones(block.annotations.count, bool)

    def crowds(self, block: Block) -> np.ndarray:
        return block.annotations["iscrowd"] != 0

    def keypoints(self, block: Block) -> np.ndarray:
        return block.annotations["visible_keypoints"]

    def class_metadata(self, store: Store) -> dict[str, Any]:
        """The file's classes, as detectron2's metadata has them."""
        return {}

    def check(self, store: Store) -> None:
        """Raise now for every record that would fail in the middle of an epoch."""
        if has_items(store) and not isinstance(self, ItemFormat):
            raise RecordError(
                f"{store.path}: this is no COCO document: each item is a record, which is served as it stands. Use "
                "LightCocoDataset(path), with no option but transform."
            )
        if store.key_of("images") == "videos" and not isinstance(self, CocoFormat):
            raise RecordError(
                f'{store.path}: this holds videos, not images. Use format="coco", which gives their tracks.'
            )
        if "images" not in store.tables and store.annotations.count and not store.is_results:
            raise RecordError(f'{store.path}: there is no "images" list, so there are no records.')
        faults = [fault for refusal in self.refusals if (fault := self._fault(store, refusal))]
        if faults:
            raise RecordError(
                "\n  ".join([f"{store.path}: the {self.name} format cannot serve these records:", *faults])
            )

    def _fault(self, store: Store, refusal: Refusal) -> str | None:
        def in_use(block: Block) -> np.ndarray:
            if refusal.trait.table == "images":
                return block.is_live()
            return block.is_live()[block.owners()] & (refusal.even_if_dropped | self.served(block))

        tally = store.tally_of(refusal.trait, in_use)
        return f"{tally}. {refusal.fix}." if tally else None


class CocoFormat(Format):
    """Each image's own record with its `annotations`, in file order."""

    name = "coco"

    def images(self, store: Store) -> Sequence[int]:
        return file_order(store, "images")

    def builder(self, store: Store) -> Builder:
        return _with_repeats if store.may_have(traits.REPEATED_IMAGE) else _coco_record


class ItemFormat(CocoFormat):
    """Each item of JSON Lines or of a list, as it stands.

    A list whose items have an `image_id` may be detection results, so its store keeps them as annotations.
    """

    def images(self, store: Store) -> Sequence[int]:
        return file_order(store, "annotations" if store.is_results else "images")

    def locator(self, store: Store) -> Locator:
        return store.locate_annotation if store.is_results else store.locate

    def builder(self, store: Store) -> Builder:
        return Block.annotation if store.is_results else Block.image


def has_items(store: Store) -> bool:
    """Whether only `ItemFormat` can serve the store. Any format serves an empty list."""
    return store.is_items or (store.is_results and store.annotations.count > 0)


def _coco_record(block: Block, row: int) -> Record:
    image, annotations, _ = block.read(row)
    if annotations or "annotations" not in image:  # some files nest annotations in the image
        image["annotations"] = annotations
    return image


def _with_repeats(block: Block, row: int) -> Record:
    record = _coco_record(block, row)
    if (last := block.holder(row)) != row:
        record["annotations"] = block.annotations_of(last) or record["annotations"]
    return record
