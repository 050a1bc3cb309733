"""Small documents, strict comparison, and running the product as a user does."""

import gc
import io
import json
import logging
import multiprocessing
import os
import pickle
import random
import socket
import subprocess
import sys
import time
import traceback
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np

import lightcoco
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.file import Source
from lightcoco._places.lookup import ensure_store

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("LIGHTCOCO_SHARED") or "no-shared-folder")
VALID_CORPUS = sorted(path.name for path in SHARED.glob("corpus/*.json") if "invalid" not in path.name)
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}


def image(id, **fields):
    return {"id": id, "file_name": f"{id}.jpg", "width": 64, "height": 48, **fields}


def annotation(id, image_id, **fields):
    return {
        "id": id,
        "image_id": image_id,
        "category_id": 1,
        "bbox": [2, 3, 10, 12],
        "area": 120,
        "iscrowd": 0,
        **fields,
    }


def document(images, annotations, categories=({"id": 1, "name": "thing"},), **members):
    return {"images": list(images), "annotations": list(annotations), "categories": list(categories), **members}


def write(path, content, **spacing):
    path.write_text(json.dumps(content, **spacing), encoding="utf-8")
    return path


def load(path):
    return json.loads(Path(path).read_bytes())


def convert_in_pieces(source, output=None, chunk=512, block=1024, shard=4096, **options):
    """Convert with tiny sizes, so that a small file has many chunks, blocks and shards. Returns the store's path."""
    return ensure_store(Source(source), output, ConvertOptions(sizes=Sizes(chunk, block, shard), **options)).store.path


def assert_same(actual, expected, where="value", key_order=False):
    """Equal in values and types, at every level. NaN equals NaN."""
    assert type(actual) is type(expected), f"{where}: {actual!r} is not of the type of {expected!r}"
    if isinstance(expected, dict):
        assert list(actual) == list(expected) if key_order else actual.keys() == expected.keys(), where
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}[{key!r}]", key_order)
    elif isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected), f"{where}: {len(actual)} items in place of {len(expected)}"
        for index, pair in enumerate(zip(actual, expected)):
            assert_same(*pair, f"{where}[{index}]", key_order)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        np.testing.assert_array_equal(actual, expected, where)
    else:
        assert repr(actual) == repr(expected), f"{where}: {actual!r} in place of {expected!r}"


def start(*arguments, env=(), **options):
    """Start this Python with lightcoco and the tests' modules importable."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env={**os.environ, **ENVIRONMENT, **dict(env)}, **options
    )


def python(*arguments, status=0, timeout=300, **options):
    """Run this Python to its end, and check its exit status."""
    with start(*arguments, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == status, f"{stdout}\n{stderr}"
    return subprocess.CompletedProcess(arguments, status, stdout, stderr)


def cli(*arguments, **options):
    result = python("-m", "lightcoco", *arguments, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def _as_rank(function, job, pipe):
    os.environ["PYTHON_LIGHTCOCO_JOB"] = job
    gc.unfreeze()  # after an earlier test has opened a store, a fork is frozen as a worker would be
    log = io.StringIO()
    logging.getLogger("lightcoco").addHandler(logging.StreamHandler(log))
    try:
        pipe.send_bytes(pickle.dumps((function(), None, log.getvalue())))
    except BaseException:
        pipe.send((None, traceback.format_exc(), log.getvalue()))
    pipe.recv()


def on_ranks(*functions, together=False):
    """Run each in a forked process of one job, and give their results and their log. All live until the last is done.

    Unless they run `together`, each starts when the one before it has returned.
    """
    context, job, ranks = multiprocessing.get_context("fork"), uuid.uuid4().hex, []
    try:
        for function in functions:
            ours, theirs = context.Pipe()
            process = context.Process(target=_as_rank, args=(function, job, theirs))
            process.start()
            theirs.close()
            ranks.append((process, ours))
            assert together or ours.poll(200)
        assert all(pipe.poll(200) for _, pipe in ranks)
        results, errors, logs = zip(*(pipe.recv() for _, pipe in ranks))
        for process, pipe in ranks:
            pipe.send(None)
            process.join(60)
    finally:
        for process, _ in ranks:
            process.kill()
    assert not any(errors), "".join(filter(None, errors))
    return list(results), "".join(logs)


def who_built(call, count=2):
    """Have ranks make `call`, which returns its builder's pid. Gives the number of builds, and the log."""
    pids, log = on_ranks(*[call] * count)
    return len(set(pids)), log


def without_lightcoco(code, *arguments, **options):
    """Run `code` in a Python that cannot import lightcoco."""
    return python("-c", f"import sys; sys.modules['lightcoco'] = None\n{code}", *arguments, **options)


def joined(content):
    """What format="coco" serves, by pycocotools' rule."""
    by_image = {}
    for each in content.get("annotations", ()):
        by_image.setdefault(each["image_id"], []).append(each)
    return [{**each, "annotations": by_image.get(each["id"], [])} for each in content["images"]]


def assert_exports_equal(store, expected):
    output = store.with_name("exported.json")
    lightcoco.export(store, output)
    assert_same(load(output), expected, key_order=True)


def many(count, tag="a"):
    """A document whose annotations are not grouped by image."""
    annotations = [annotation(n, n * 7 % count, tag=tag) for n in range(3 * count)]
    return document(map(image, range(count)), annotations)


def free_port():
    """Below those that the system hands out, so that no other process is given it before the test's server starts."""
    while True:
        port = random.SystemRandom().randrange(10_000, 29_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result
