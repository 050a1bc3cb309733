"""Fuzz the converter against the standard library's parser.

    python -m tools.fuzz --seconds 120 --seed 1

Each round writes a random document, often damages it, and converts it in tiny chunks. What `json.loads` reads must
export equal and be readable record by record; anything else must be refused with a SourceError.
"""

from __future__ import annotations

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from lightcoco import LightCocoDataset, RecordError, SourceError, export
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.file import Source
from lightcoco._places.lookup import ensure_store
from lightcoco._store.reader import Store

# As text, since several of these cannot be written by `json.dumps`.
ATOMS = (
    *("0", "1", "2", "-0", "1.0", "2.5", "-1e-5", "1E+2", "1e400", "1e-400", "0.00012345678901234567", "true", "false"),
    *("null", "NaN", "-Infinity", str(2**63), str(-(2**63) - 1), str(2**64), "9" * 400, str(2**53 + 1), "[]", "{}"),
    *('"1"', '"a"', '""', '"}, {"', '"\\"}, {\\"id\\": 2}]"', '"\\\\"', '"annotations"', '"NaN"', '"é猫"', '"[[["'),
    *('"\\ud800"', '"\\ud83d\\ude00"', '"\\uDC00x"', '"\\u0000"', '"Latin"', '"1e999"'),
    *('"a/b"', '"\\/\\b\\n\\u00e9\\u732B"', '"😀\x7f"', f'"{"long " * 30}"', "-0.0", "0.5e1", str(-(2**63))),
)
USUAL = {
    "id": ("1", "2", "3", "4"),
    "image_id": ("1", "2", "3"),
    "category_id": ("1",),
    "iscrowd": ("0", "1"),
    "area": ("4", "2.5"),
    "bbox": ("[1, 2, 3.5, 4]",),
    "segmentation": ("[[1,2,3,4,5,6]]", "[[1,2],[1,2,3,4,5,6e0]]", '{"counts": [1, 3], "size": [2, 2]}', "[[ ]]"),
    "keypoints": ("[1, 2, 2]",),
    "bezier_pts": (str(list(range(16))),),
    "rec": ("[37, 37]", "[1, 37]"),
    "file_name": ('"a.jpg"',),
    "width": ("8",),
    "height": ("8",),
}
ODD_KEYS = ("ignore", "language", "extra", "coco_url", "video_id", "annotations", "\\u0069d", 'quo\\"te', "é", "")
DAMAGE = (*(bytes([byte]) for byte in b'{}[]",:\\ 0e.-\n\x00\x1f\xff\xc3'), b"", b"}, {", b"\\u", b"\xed\xa0\x80")


class Writer:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.oddness = rng, rng.choice([0, 0.01, 0.05, 0.4])
        self.comma, self.pad = rng.choice([(",", ""), (", ", ""), (" ,\r\n\t", "\n ")])

    def joined(self, brackets: str, items: list[str]) -> str:
        return brackets[0] + self.pad + self.comma.join(items) + self.pad + brackets[1]

    def number(self, style: float) -> str:
        """The numbers of one list share a style, which decides how many digits they have."""
        rng, digits = self.rng, int(22 * style**3) + 1
        text = rng.choice(["", "", "-"]) + str(rng.randrange(10 ** rng.randint(1, digits)))
        if rng.random() < (style * 1000 % 3 - 1):
            text += "." + str(rng.randrange(10**digits)).zfill(rng.randint(1, digits))
        return text + (
            f"{rng.choice('eE')}{rng.choice(['', '+', '-', '-'])}{rng.randrange(30)}" * (rng.random() < 0.01)
        )

    def value(self, depth: int = 0) -> str:
        rng = self.rng
        if rng.random() < 0.25:
            style = rng.random()
            return self.joined("[]", [self.number(style) for _ in range(rng.choice([1, 2, 4, 4, 6, 9, 16, 130]))])
        if depth > 2 or rng.random() < 0.6:
            return rng.choice(ATOMS)
        items = [self.value(depth + 1) for _ in range(rng.choice([1, 2, 4]))]
        if rng.random() < 0.6:
            return self.joined("[]", items)
        return self.joined("{}", [f'"{rng.choice(["id", "counts", "size"])}": {item}' for item in items])

    def table(self, usual: list[str]) -> str:
        rng = self.rng
        shared = [*usual, *rng.sample([*USUAL, *ODD_KEYS], rng.choice([0, 1, 3]))]
        records = []
        for _ in range(rng.choice([0, 1, 5, 30])):
            keys = [key for key in shared if rng.random() > self.oddness / 4]
            fields = [
                rng.choice(USUAL[key]) if key in USUAL and rng.random() > self.oddness else self.value() for key in keys
            ]
            records.append(self.joined("{}", [f'"{key}": {field}' for key, field in zip(keys, fields)]))
        return self.joined("[]", records)

    def document(self) -> bytes:
        rng = self.rng
        members = [
            f'"images": {self.table(["id", "file_name", "width", "height"])}',
            f'"annotations":{self.pad}{self.table(["id", "image_id", "category_id", "bezier_pts"])}',
            f'"categories": {self.value() if rng.random() < 0.1 else json.dumps([{"id": 1, "name": "a"}])}',
            *(f'"{rng.choice(ODD_KEYS)}s": {self.value()}' for _ in range(rng.randrange(3))),
            *(f'"images": {rng.choice(["null", self.table(["id"])])}' for _ in range(rng.random() < 0.05)),
        ]
        rng.shuffle(members)
        text = bytearray((self.pad + self.joined("{}", members) + self.pad).encode())
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            at = rng.randrange(len(text))
            text[at : at + rng.choice([0, 1, 1, 1, 9, len(text)])] = rng.choice(DAMAGE)
            text += b" " * (not text)
        return bytes(text)


def _is_coco(content: Any) -> bool:
    if not isinstance(content, dict):
        return content == []
    tables = [content[table] for table in ("images", "annotations") if content.get(table) is not None]
    return bool(tables) and all(isinstance(t, list) and all(isinstance(record, dict) for record in t) for t in tables)


def check_round(seed: int, folder: Path) -> bool:
    """Whether the round's file was valid. Raises AssertionError where lightcoco and `json` disagree."""
    rng, source, exported = random.Random(seed), folder / "input.json", folder / "exported.json"
    source.write_bytes(Writer(rng).document())
    try:
        expected = json.loads(source.read_text(encoding="utf-8"))
    except ValueError:
        expected = None
    sizes = Sizes(rng.choice([16, 200, 1000, 10**6]), rng.choice([1, 1000, 10**6]), rng.choice([2000, 10**6]))
    options = ConvertOptions(
        compression=rng.choice(["packed", "packed", "none", "zstd"]),
        force=True,
        workers=rng.choice([None, 2]),
        sizes=sizes,
    )
    try:
        store = ensure_store(Source(source), None, options).store.path
    except SourceError as error:
        assert not _is_coco(expected), f"refused a valid file: {error}"
        return False
    if Store.open(store).is_items:  # damage has made another shape of it
        return False
    assert _is_coco(expected), "accepted an invalid file"
    export(store, exported)
    assert repr(json.loads(exported.read_bytes())) == repr(expected), "the export differs"
    for format in ("coco", "detectron2", "deepsolo", "deepsolo++", "adelaidet"):
        try:
            dataset = LightCocoDataset(store, format=format, **({"dataset_name": "train"} if "deep" in format else {}))
        except RecordError:
            continue
        records = list(dataset)
        assert all(record["annotations"] for record in records) or not format.startswith("deepsolo")
        assert all(dataset.arrays(index)["boxes"].shape[1] == 4 for index in range(len(records)))
        if format == "coco":
            assert repr(records) == repr(_joined(expected)), "the records differ"
    return True


def _joined(content: Any) -> list[Any]:
    by_image: dict[Any, list[Any]] = {}
    for annotation in (content or {}).get("annotations") or ():
        if not isinstance(image_id := annotation.get("image_id", []), (list, dict)):
            by_image.setdefault(image_id, []).append(annotation)
    records = []
    for image in (content or {}).get("images") or ():
        own = [] if isinstance(image_id := image.get("id", []), (list, dict)) else by_image.get(image_id, [])
        records.append({**image, "annotations": own or image.get("annotations", [])})
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    options = parser.parse_args()
    deadline, seed, valid = time.monotonic() + options.seconds, options.seed, 0
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            try:
                valid += check_round(seed, Path(folder))
            except Exception:
                print(f"seed {seed} fails on: {Path(folder, 'input.json').read_bytes()[:2000]!r}")
                raise
            seed += 1
    print(f"{seed - options.seed:,} rounds agree with json; {valid:,} of the files were valid")


if __name__ == "__main__":
    main()
