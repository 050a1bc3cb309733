"""Hazards that the index alone reveals. `convert` warns about them, and `validate` starts from them."""

from __future__ import annotations

import tempfile
from collections import Counter
from functools import partial
from typing import Iterator

import numpy as np

from lightcoco._base.findings import EXAMPLES, Finding, Tally
from lightcoco._base.paths import is_writable
from lightcoco._store import traits
from lightcoco._store.block import Block
from lightcoco._store.reader import Store, usable_categories

_IDS_AT_ONCE = 1 << 21
_MIX = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads consecutive ids evenly


def find_hazards(store: Store) -> list[Finding]:
    checks = (_orphans, _repeated_images, _repeated_annotations, _unknown_categories, _repeated_categories)
    return [finding for check in checks for finding in check(store) if finding.count]


def find_odd_values(store: Store) -> list[Finding]:
    """For `convert` alone: `validate` parses these values, and says what is wrong with each."""

    def has_odd_size(block: Block) -> np.ndarray:
        is_odd = np.minimum(block.records["width"], block.records["height"]) < 0
        return is_odd & block.is_image() & ~traits.IMAGE_WITHOUT_SIZE(block)

    advice = "and are served as written. Run `lightcoco validate`"
    findings = [store.tally_of(traits.ODD_BOX).finding("odd-box", f"boxes are not four numbers, {advice}")]
    if store.is_items and {"images", "annotations", "categories"} <= store.images.fields.keys():
        message = "records are whole COCO documents, as when a file is written twice. Keep one, or use --combine"
        findings.append(Finding("documents-as-records", store.images.fields["categories"], ["record 0"], message))
    if not store.is_items:
        sizes = store.tally("images", "width", has_odd_size)
        findings.append(sizes.finding("odd-size", f"images have sizes that are not whole numbers, {advice}"))
    return [finding for finding in findings if finding.count]


def _orphans(store: Store) -> Iterator[Finding]:
    if "images" not in store.tables or store.record_count == store.images.count:
        return
    yield store.tally("annotations", store.owner_field, lambda block: ~block.is_image()[block.owners()]).finding(
        "orphan-annotation", "annotations match no image, so training never sees them. Add their images, or remove them"
    )
    if store.may_have(traits.IMAGE_ID_NOT_A_NUMBER):
        yield store.tally(
            "annotations", store.owner_field, lambda block: _respelled(store, block)[block.owners()]
        ).finding(
            "id-types-differ",
            "id types differ: image_id is a string in one table and a number in the other. "
            "Run `lightcoco subset --repair`",
        )


def _respelled(store: Store, block: Block) -> np.ndarray:
    """The orphan records whose id would match an image as a number, or as a string."""
    matches = np.zeros(block.records.count, bool)
    for row in np.flatnonzero(~block.is_image() & block.id_keys("images")[1]).tolist():
        value = block.image_id(row)
        if isinstance(value, str) and not (len(value) < 100 and value.strip().replace("-", "", 1).isdecimal()):
            continue
        try:
            found = store.find(int(value) if isinstance(value, str) else str(value))
        except ValueError:
            continue
        matches[row] = found is not None and found[0].has_image(found[1])
    return matches


def _repeated_images(store: Store) -> Iterator[Finding]:
    yield store.tally_of(traits.REPEATED_IMAGE).finding(
        "repeated-image-id",
        "images have an id that a later image repeats, and training sees only the last. Make the ids unique",
    )


def repeated_annotation_keys(store: Store) -> Iterator[np.ndarray]:
    """In sorted pieces, the key of each annotation id, once for every time that it is repeated."""
    for keys in _key_shares(store):
        keys.sort()
        yield keys[1:][keys[1:] == keys[:-1]]


def _key_shares(store: Store) -> Iterator[np.ndarray]:
    """All annotation ids' keys, equal ones together, in shares that fit in memory. Many go through a file."""
    blocks = (keys[present] for keys, present in (block.id_keys("annotations") for block in store.scan()))
    shares = store.annotations.count // _IDS_AT_ONCE + 1
    if shares == 1:
        yield np.concatenate([np.empty(0, np.int64), *blocks])
        return
    with tempfile.TemporaryFile(dir=store.folder if is_writable(store.folder) else None) as file:
        cuts = []  # for each block, where each share starts in the file
        for keys in blocks:
            share_of = ((keys.view(np.uint64) * _MIX >> np.uint64(32)) % np.uint64(shares)).astype(np.uint16)
            cuts.append(file.tell() + 8 * np.append(0, np.bincount(share_of, minlength=shares).cumsum()))
            file.write(keys[np.argsort(share_of, kind="stable")].data)
        for share in range(shares):
            data = bytearray()
            for cut in cuts:
                file.seek(cut[share])
                data += file.read(cut[share + 1] - cut[share])
            yield np.frombuffer(data, np.int64)


def _repeated_annotations(store: Store) -> Iterator[Finding]:
    surplus = 0
    repeated: set[int] = set()
    for keys in repeated_annotation_keys(store):
        surplus += len(keys)
        repeated.update(np.unique(keys)[:EXAMPLES].tolist() if len(keys) else ())

    def is_example(block: Block) -> np.ndarray:
        keys, present = block.id_keys("annotations")
        return np.isin(keys, sorted(repeated)[:EXAMPLES]) & present

    if surplus:
        yield Finding(
            "repeated-annotation-id",
            surplus,
            store.tally("annotations", "id", is_example).examples,
            "annotations repeat an id, so pycocotools and evaluation see only the last of each. "
            "Run `lightcoco subset --renumber`",
        )


def needs_category(store: Store, block: Block) -> np.ndarray:
    """All annotations do, except captions of a whole image. Some exporters give those a dummy `category_id`."""
    captions = store.annotations.fields.get("caption", 0)
    is_caption = traits.WITHOUT_BOX(block) & traits.WITHOUT_SEGMENTATION(block) & (captions > 0)
    if captions < store.annotations.count:
        (rows,) = np.nonzero(is_caption)
        is_caption[rows] = ["caption" in block.annotation(row) for row in rows.tolist()]
    return ~is_caption


def _unknown_categories(store: Store) -> Iterator[Finding]:
    if not store.is_results:
        yield store.tally_of(traits.UNLISTED_CATEGORY, partial(needs_category, store)).finding(
            "unknown-category",
            'annotations have a category_id that the "categories" list lacks. If the two differ only by quotes, run '
            "`lightcoco subset --repair`. If not, add the category",
        )


def _repeated_categories(store: Store) -> Iterator[Finding]:
    usable, tally = usable_categories(store.categories), Tally()
    counts = Counter(store.categories[index]["id"] for index in usable)
    for index in usable:
        if counts[store.categories[index]["id"]] > 1:
            tally.note("categories", index, store.categories[index], "id")
    message = "categories repeat an id, which shifts or hides class names. Make the ids unique"
    yield Finding("repeated-category-id", len(usable) - len(counts), tally.examples, message)
