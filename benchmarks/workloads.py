"""The generated inputs. Each is seeded, and has the size of a real dataset at a scale of 1."""

from __future__ import annotations

import itertools
import json
import mmap
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable, Iterator

MAIN = ("coco", "syntext", "odvg")
MASKS_IN_A_PART = 8
_GENERATE = Path(__file__).resolve().parents[1] / "tools/generate.py"
_CROWD = b'"iscrowd"'


def written(kind: str, scale: float, folder: Path) -> Path:
    """The workload in this folder. It is written unless it is there."""
    write, suffix = _WRITERS[kind]
    path = folder / f"{kind}-{scale:g}{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"{path.name}.partial")
        write(unfinished, scale)
        unfinished.rename(path)
    return path


def kind_of(file: Path) -> str:
    """The workload that a user's file is like."""
    if file.suffix == ".jsonl":
        return "odvg"
    with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as text:
        return "syntext" if text.find(b'"bezier_pts"') >= 0 else "coco"


def _coco(path: Path, scale: float) -> None:
    images = str(round(scale * 118_287))
    subprocess.run([sys.executable, _GENERATE, "coco", path, "--images", images, "--shuffle"], check=True)


def _syntext(path: Path, scale: float) -> None:
    subprocess.run([sys.executable, _GENERATE, "syntext", path, "--images", str(round(scale * 94_723))], check=True)


def _lvis(path: Path, scale: float) -> None:
    """LVIS has 1,203 categories, no crowds, areas to two places, and lists of categories for each image."""
    content, rng = json.loads(written("coco", scale, path.parent).read_bytes()), random.Random(0)
    content["annotations"] = [each for each in content["annotations"] if not each.pop("iscrowd")]
    for each in content["annotations"]:
        each.update(area=round(each["area"], 2), category_id=rng.randint(1, 1203))
    for each in content["images"]:
        each["coco_url"] = f"http://images.cocodataset.org/train2017/{each.pop('file_name')}"
        each.update(neg_category_ids=rng.sample(range(1, 1204), 9), not_exhaustive_category_ids=[])
    path.write_text(json.dumps(content))


def _conversations(scale: float) -> Iterator[dict[str, Any]]:
    """As LLaVA's: a few prompts recur, and the other questions and all answers are free text."""
    rng, count = random.Random(0), round(scale * 400_000)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(5000)]

    def text(least: int, most: int) -> str:
        return " ".join(rng.choices(words, k=rng.randint(least, most)))

    prompts = [f"<image>\n{text(5, 15)}" for _ in range(20)]
    for number in range(count):
        turns = []
        for question in [rng.choice(prompts), *(text(5, 15) for _ in range(rng.randrange(6)))]:
            turns += [{"from": "human", "value": question}, {"from": "gpt", "value": text(1, 60)}]
        yield {"id": f"{number:012d}", "image": f"train2017/{rng.randrange(count):012d}.jpg", "conversations": turns}


def _instructions(path: Path, scale: float) -> None:
    path.write_text(json.dumps(list(_conversations(scale)), indent=2))


def _instruction_lines(path: Path, scale: float) -> None:
    path.write_text("".join(json.dumps(each) + "\n" for each in _conversations(scale)))


def _odvg(path: Path, scale: float) -> None:
    """2 GB of lines like GoldG's. Each has its own file name, and one of 20,000 captions with its regions."""
    rng, bodies = random.Random(0), []
    vocabulary = ["".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 9))) for _ in range(5000)]
    for _ in range(20_000):
        width, height, caption, regions = rng.randint(320, 1280), rng.randint(320, 1280), "", []
        for _ in range(rng.randint(1, 14)):
            phrase, x, y = " ".join(rng.sample(vocabulary, rng.randint(1, 4))), rng.random() / 2, rng.random() / 2
            corners = x * width, y * height, (x + rng.random() / 2) * width, (y + rng.random() / 2) * height
            span = [len(caption), len(caption) + len(phrase)]
            regions.append({"bbox": [round(each, 2) for each in corners], "phrase": phrase, "tokens_positive": [span]})
            caption += f"{phrase} {rng.choice(vocabulary)} "
        grounding = {"caption": caption, "regions": regions}
        bodies.append(json.dumps({"height": height, "width": width, "grounding": grounding}))
    with open(path, "w") as file:
        for number in range(round(scale * 1_904_083)):
            file.write(f'{{"filename": "{number:012}.jpg", {bodies[number % len(bodies)][1:]}\n')


def _parts(folder: Path, scale: float) -> None:
    """100,000 files of SA-1B's shape, with fewer masks each."""
    rng = random.Random(0)
    folder.mkdir(exist_ok=True)
    for id in range(round(scale * 100_000)):
        masks = []
        for number in range(MASKS_IN_A_PART):
            outline = {"size": [600, 800], "counts": f"{rng.getrandbits(2000):x}"}
            masks.append({"id": MASKS_IN_A_PART * id + number, "bbox": [1, 2, 30, 40], "segmentation": outline})
        image = {"image_id": id, "width": 800, "height": 600, "file_name": f"sa_{id}.jpg"}
        (folder / f"sa_{id}.json").write_text(json.dumps({"image": image, "annotations": masks}))


_WRITERS: dict[str, tuple[Callable[[Path, float], None], str]] = {
    "coco": (_coco, ".json"),
    "syntext": (_syntext, ".json"),
    "lvis": (_lvis, ".json"),
    "instructions": (_instructions, ".json"),
    "lines": (_instruction_lines, ".jsonl"),
    "odvg": (_odvg, ".jsonl"),
    "parts": (_parts, ""),
}


def _with_a_rare_key(text: bytes) -> bytes:
    counter = itertools.count()
    return re.sub(_CROWD, lambda match: b'"rare": 1, ' * (next(counter) % 1000 == 7) + match[0], text)


def _with_keypoints(text: bytes) -> bytes:
    points = [value for n in range(17) for value in ((0, 0, 0) if n % 3 == 0 else (100 + 19 * n, 37 * n, 2))]
    return text.replace(_CROWD, b'"keypoints": %s, %s' % (str(points).encode(), _CROWD))


# Changes that make the text of a COCO file less regular.
VARIANTS: dict[str, Callable[[bytes], bytes]] = {
    "regular": lambda text: text,
    "rare-key": _with_a_rare_key,
    "keypoints": _with_keypoints,
    "floats": lambda text: re.sub(rb"(?<=\d\.\d\d)(?=[,\]])", b"314159265359", text),
}
