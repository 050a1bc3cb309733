"""Previous contents stay while a job needs them, and no longer."""

import errno
import gc
import pickle
import shutil
import subprocess

import pytest
from helpers import joined, load, many, start, write

import lightcoco
from lightcoco import LightCocoDataset
from lightcoco._base import holds
from lightcoco._cli import main
from lightcoco._places.opening import open_store, open_unasked

JOB = """
import multiprocessing, pickle, sys
from lightcoco._places.opening import open_store
handle = pickle.dumps(open_store(sys.argv[1]))  # the store itself is dropped
print(flush=True)
input()
read = "import pickle; print(pickle.loads(handle).blocks[0].annotation(0)['tag'])"
multiprocessing.get_context("spawn").Process(target=exec, args=(read, {"handle": handle})).start()
"""


def generations(store):
    gc.collect()
    return len(list(store.glob("g-*")))


def test_removed_records_are_gone_at_once_or_with_their_last_reader(tmp_path):
    store = lightcoco.convert(path := write(tmp_path / "a.json", many(9, "secret")))
    lightcoco.convert(write(path, many(9, "b")))
    assert not [file for file in store.rglob("*") if file.is_file() and b"secret" in file.read_bytes()]
    first, second = open_store(path), open_store(path)
    lightcoco.convert(write(path, many(9, "c")))
    del first
    assert generations(store) == 2
    del second
    assert generations(store) == 1


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_job_keeps_its_records_for_a_worker_that_starts_as_it_ends(tmp_path, is_killed):
    store = lightcoco.convert(path := write(tmp_path / "a.json", many(9, "a")))
    with start("-c", JOB, path, stdin=subprocess.PIPE) as job:
        job.stdout.readline()
        for tag in "bcd":
            lightcoco.convert(write(path, many(9, tag)))
        assert generations(store) == 2
        if is_killed:
            job.kill()
        assert job.communicate("\n") == ("" if is_killed else "a\n", "")
    if is_killed:
        open_store(store)
    assert generations(store) == 1


@pytest.mark.parametrize("has_locks", [True, False])
def test_where_other_hosts_cannot_be_seen_only_the_user_prunes(tmp_path, monkeypatch, caplog, has_locks):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "as on Lustre without flock")

    if not has_locks:
        monkeypatch.setattr(holds, "_lock", refuse)
    monkeypatch.setattr(holds, "sees_all_hosts", lambda path: False)
    for tag in "abc":
        store = lightcoco.convert(write(tmp_path / "a.json", many(9, tag)))
    assert generations(store) == 3 and "cache prune" in caplog.text
    assert main(["cache", "prune", str(store)]) == 0 and generations(store) == 1
    cached = open_unasked(write(tmp_path / "b.json", many(9))).path
    assert generations(cached) == 1 and main(["cache", "prune", "--max-size", "0"]) == 0 and not cached.exists()


def test_a_reader_whose_locks_stay_on_its_host_tells_the_others(tmp_path, monkeypatch):
    store = lightcoco.convert(path := write(tmp_path / "a.json", many(9)))
    with monkeypatch.context() as client:
        client.setattr(holds, "sees_all_hosts", lambda path: False)
        open_store(store)
    lightcoco.convert(write(path, many(9, "b")))
    assert generations(store) == 2


def test_what_an_earlier_release_kept_stays_until_the_next_conversion(tmp_path):
    """Its jobs hold nothing, and its pickles name that generation."""
    old = lightcoco.convert(write(tmp_path / "old.json", many(9, "a")))
    store = lightcoco.convert(path := write(tmp_path / "a.json", many(9, "b")))
    kept = shutil.copytree(generation := next(old.glob("g-*")), store / generation.name)
    write(store / "manifest.json", {**load(store / "manifest.json"), "previous": kept.name})
    open_store(path)
    assert generations(store) == 2
    open_store(write(path, many(9, "c")))
    assert generations(store) == 1


def test_workers_go_on_after_the_store_was_deleted(tmp_path, caplog):
    dataset = LightCocoDataset(write(tmp_path / "a.json", many(9)), format="coco", filter_empty=True)
    shutil.rmtree(dataset.path)
    assert list(pickle.loads(pickle.dumps(dataset))) == joined(many(9))
    assert not dataset.path.exists() and "was deleted while in use" in caplog.text
