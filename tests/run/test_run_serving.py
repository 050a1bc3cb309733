"""With no option, `lightcoco run` serves large files to the COCO classes, and nothing else changes."""

import gzip
import json
import os
import re
import signal
import tracemalloc
from importlib.util import find_spec

import pytest
from coco_files import instances
from helpers import ROOT, annotation, document, image, python, write

from lightcoco import _kernel

pytestmark = pytest.mark.skipif(not _kernel.is_compiled(), reason="only the compiled kernel serves unasked")
RUN = ["-m", "lightcoco", "run"]
PACKAGES = [name for name in ("pycocotools", "faster_coco_eval", "xtcocotools", "lvis") if find_spec(name)]


def changed(table, **fields):
    content = instances()
    content[table][3].update(fields)
    return json.dumps(content, ensure_ascii=False).encode("utf-8", "surrogatepass")


TEXT = changed("images")
SERVED = {
    "plain.json": TEXT,
    "accents.json": changed("images", file_name="é.jpg"),
    "id-zero.json": changed("annotations", id=0),
    "orphan.json": changed("annotations", image_id=9999),
    "text-id.json": changed("annotations", image_id="7"),
    "repeated.json": changed("images", id=instances()["images"][0]["id"]),
}
NOT_SERVED = {
    "small.json": json.dumps(document([image(1)], [annotation(1, 1)])).encode(),
    "left.json": TEXT,
    "packed.json.gz": gzip.compress(TEXT, 0),
    "marked.json": b"\xef\xbb\xbf" + TEXT,
    "wide.json": TEXT.decode().encode("utf-16-le"),
    "surrogate.json": changed("images", file_name="\ud800"),
    "list.json": json.dumps(instances()["annotations"]).encode(),
    "lines.jsonl": b"\n".join(json.dumps(each).encode() for each in instances()["annotations"]),
    "cut.json": TEXT[:-9],
    "no-ids.json": TEXT.replace(b'"id"', b'"ID"'),
}


def compare(folder, files, **variables):
    """The log of a run that printed what plain Python prints."""
    (data := folder / "data").mkdir()
    for name, content in {**SERVED, **NOT_SERVED}.items():
        (data / name).write_bytes(content)
    before = sorted(os.listdir(data))
    script = [ROOT / "tests/scripts/coco_classes.py", *files]
    options = {"cwd": data, "env": {"LIGHTCOCO_CACHE": str(folder / "cache"), **variables}}
    expected, actual = python(*script, **options), python(*RUN, "--leave", "left.json", *script, **options)
    assert actual.stdout.splitlines() == expected.stdout.splitlines()
    assert "evaluated COCO" in expected.stdout and "served " not in expected.stderr
    assert sorted(os.listdir(data)) == before
    return actual.stderr


def test_each_class_gives_prints_and_raises_what_it_does_alone(tmp_path):
    log = compare(tmp_path, [*SERVED, *NOT_SERVED, "missing.json"], PYTHONUTF8="1")
    served = set(re.findall(r"served (.*?)( lazily)?;", log))
    lazily, at_all = {name for name, how in served if how}, {name for name, _ in served}
    for package in PACKAGES:
        assert {f"{package} {name}" for name in ("plain.json", "accents.json", "id-zero.json", "by Path")} <= lazily
        assert {f"{package} {name}" for name in SERVED} <= at_all
        assert at_all.isdisjoint(f"{package} {name}" for name in NOT_SERVED)
    assert {"evaluated", "unpatched again"} <= lazily and at_all.isdisjoint(["a patched json", "a patched class"])
    assert ("in pycocotools' place" in lazily) == ("faster_coco_eval" in PACKAGES)
    for reason in ("--leave covers it", "plain UTF-8", "json.load or open has been replaced", "not a version that"):
        assert reason in log
    assert "small.json" not in log and "missing.json" not in log


def test_under_another_locale_only_ascii_is_served(tmp_path):
    log = compare(tmp_path, ["accents.json", "plain.json"], LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    assert "served pycocotools plain.json" in log and "COCO('accents.json') alone: it is not ASCII" in log


def write_large(path, images):
    """Ten annotations an image. The text is made from a template, since json would take seconds."""
    outline = [[n + 0.5 for n in range(60)]]
    text = json.dumps(annotation("%d", "%d", segmentation=outline)).replace('"%d"', "%d")
    annotations = ",".join(text % (n + 1, n // 10) for n in range(10 * images))
    path.write_text(json.dumps(document(map(image, range(images)), ["@"])).replace('"@"', annotations))
    return path


def test_a_job_trains_and_evaluates_in_a_quarter_of_one_load(tmp_path):
    pytest.importorskip("torch")
    # One load is 150 times that of a sample. The job has itself killed once it outgrows its cap.
    sample = write_large(tmp_path / "sample.json", 100).read_text()
    tracemalloc.start()
    json.loads(sample)
    quarter = (tracemalloc.get_traced_memory()[1] + len(sample)) * 150 / 4 / 2**20
    tracemalloc.stop()
    job = [ROOT / "benchmarks/inside/scripts.py", "capped", write_large(tmp_path / "large.json", 15_000), quarter]
    python(*job, status=-signal.SIGKILL)
    result = python(*RUN, *job, env={"LIGHTCOCO_CACHE": str(tmp_path / "cache")})
    assert json.loads(result.stdout) == {"has_learned": True, "AP": 1}


def test_a_store_that_cannot_be_made_costs_only_memory(tmp_path):
    path = write(tmp_path / "a.json", document([image(1)], [annotation(4, 1)]))
    path.write_text(path.read_text() + " " * 32_000_000)
    (tmp_path / "a.py").write_text("from pycocotools.coco import COCO; print(type(COCO('a.json').anns), end='')")
    result = python(*RUN, "a.py", cwd=tmp_path, env={"LIGHTCOCO_CACHE": str(path / "not a folder")})
    assert result.stdout.endswith("<class 'dict'>") and "left COCO('a.json') alone" in result.stderr
