"""Races, kills and full disks, with real processes."""

import errno
import fcntl
import hashlib
import itertools
import json
import logging
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import time
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
from helpers import assert_exports_equal, joined, many, wait_until, write

import lightcoco
from lightcoco import LightCocoDataset, StoreError
from lightcoco._base import locks
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.file import Source
from lightcoco._places.lookup import ensure_store
from lightcoco._store.orders import texts_in_file_order

OLD, NEW = many(40, "old"), many(40, "new")
FORK = multiprocessing.get_context("fork")


def convert(path, workers=None):
    """In several chunks and shards. Gives whether this process converted, and a digest of the records."""
    size = path.stat().st_size // 4
    options = ConvertOptions(workers, sizes=Sizes(size, 2 * size, 2 * size))
    store, converted = ensure_store(Source(path), None, options)
    texts = [text for piece in texts_in_file_order(store, "annotations") for text in piece]
    return converted, hashlib.sha256(b"".join(texts)).hexdigest()


@pytest.fixture
def forked():
    """Starts a process, whose `result()` is what the function returned or raised."""
    processes = []

    def start(function):
        def call():
            try:
                theirs.send(function())
            except Exception as error:
                theirs.send(error)
            except KeyboardInterrupt:
                os._exit(130)

        ours, theirs = FORK.Pipe()
        processes.append(process := FORK.Process(target=call))
        process.start()
        theirs.close()
        process.result = lambda: ours.recv() if ours.poll(120) else pytest.fail("timed out")
        return process

    yield start
    for process in processes:
        process.kill()
        process.join()


def signal_itself(number, before, count=1):
    """Just before the `count`th audit event that passes the test."""
    events = itertools.count(1)

    def hook(event, arguments):
        if before(event, arguments) and next(events) == count:
            os.kill(os.getpid(), number)

    sys.dont_write_bytecode = True
    sys.addaudithook(hook)


def changes_the_disk(event, arguments):
    return event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir") or (
        event == "open" and arguments[2] & os.O_CREAT
    )


def digest(content):
    return hashlib.sha256("".join(map(json.dumps, content["annotations"])).encode()).hexdigest()


def as_it_is(store):
    """The records of a store, which by its own name would follow its source."""
    return list(LightCocoDataset(shutil.copytree(store, store.with_suffix(".snapshot")), format="coco"))


def assert_next_run_cleans_up(path, content):
    store = lightcoco.convert(path)
    assert_exports_equal(store, content)
    lightcoco.verify(store)
    assert not list(store.glob(".staging-*")) and len(list(store.glob("g-*"))) == 1


@pytest.mark.parametrize("locks", ["working", "blind", "refused"])
def test_sixteen_processes_open_one_file(tmp_path, monkeypatch, forked, locks):
    """Locks are blind across nodes under NFS's local_lock, and refused under Lustre's noflock."""
    path, together, scan = write(tmp_path / "a.json", content := many(300)), FORK.Barrier(16, timeout=120), Source.scan

    def flock(*arguments):
        if locks == "refused":
            raise OSError(errno.ENOSYS, "Function not implemented")

    with monkeypatch.context() as patch:
        if locks != "working":
            patch.setattr(fcntl, "flock", flock)
            # Or a quick process could publish before a slow one has looked for a store.
            patch.setattr(Source, "scan", lambda *arguments: (together.wait(), scan(*arguments))[1])
        processes = [forked(lambda: (together.wait(), convert(path))[1]) for _ in range(16)]
    converters = 1 if locks == "working" else 16
    expected = {(True, digest(content)): converters, (False, digest(content)): 16 - converters}
    assert Counter(process.result() for process in processes) == +Counter(expected)
    assert_next_run_cleans_up(path, content)


def test_every_waiter_learns_what_is_wrong_with_a_bad_file(tmp_path, forked):
    (path := tmp_path / "a.json").write_text(json.dumps(many(2000))[:-9])
    together = FORK.Barrier(6, timeout=120)
    for process in [forked(lambda: (together.wait(), convert(path))) for _ in range(6)]:
        assert "the file ends early" in str(process.result())


@pytest.mark.parametrize("older", [False, True])
def test_a_kill_before_any_change_to_the_file_system(tmp_path, forked, older):
    outcomes = set()
    for point in range(1 + older, 200, 2):
        path = tmp_path / f"{point}.json"
        if older:
            lightcoco.convert(write(path, OLD))
        write(path, NEW)
        process = forked(lambda: (signal_itself(signal.SIGKILL, changes_the_disk, point), convert(path))[1])  # noqa: B023
        process.join(60)
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        try:
            records = as_it_is(path.with_suffix(".lightcoco"))
        except (StoreError, FileNotFoundError):
            outcomes.add("nothing")
        else:
            outcomes.add({repr(joined(OLD)): "old", repr(joined(NEW)): "new"}[repr(records)])
        assert_next_run_cleans_up(path, NEW)
    assert process.result() == (True, digest(NEW)) and outcomes == {"old" if older else "nothing", "new"}


@pytest.mark.parametrize("stage", [".run", ".arrow"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_waiter_carries_on_when_the_converter_is_stopped(tmp_path, monkeypatch, forked, how, stage):
    def convert_with_a_pause():
        signal_itself(signal.SIGSTOP, lambda event, arguments: event == "open" and str(arguments[0]).endswith(stage))
        convert(path, workers=2)

    def wait_and_convert():
        logging.getLogger("lightcoco").addHandler(logging.FileHandler(log))
        return convert(path)

    monkeypatch.setattr(locks, "_ANNOUNCE_SECONDS", 0)
    store = lightcoco.convert(path := write(tmp_path / "a.json", OLD))
    (log := tmp_path / "log").touch()
    write(path, content := many(3000))
    process = forked(convert_with_a_pause)
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    waiter = forked(wait_and_convert)
    wait_until(lambda: f"waiting for another process to convert {path}" in log.read_text())
    assert as_it_is(store) == joined(OLD)
    for number in (how, signal.SIGCONT):
        os.kill(process.pid, number)
    process.join(60)
    assert process.exitcode == (130 if how == signal.SIGINT else -how)
    assert waiter.result() == (True, digest(content))
    assert not list(store.glob(".staging-*"))


@pytest.mark.parametrize("limit", [100, 2000, 5000])
def test_a_write_that_fails_keeps_the_older_store(tmp_path, forked, limit):
    store = lightcoco.convert(path := write(tmp_path / "a.json", OLD))
    write(path, NEW)
    error = forked(lambda: (resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)), convert(path))).result()
    assert isinstance(error, StoreError) and f"{path}: cannot write {store}: File too large" in str(error)
    assert not list(store.glob(".staging-*"))
    assert as_it_is(store) == joined(OLD)
    assert_next_run_cleans_up(path, NEW)


def test_a_lock_whose_holder_hangs_is_given_up(tmp_path, monkeypatch, caplog):
    store = lightcoco.convert(path := write(tmp_path / "a.json", OLD))
    monkeypatch.setattr(locks, "PATIENCE_SECONDS", 0.2)
    with locks.exclusive(store / ".lock", "hang"), caplog.at_level(logging.WARNING):
        assert_exports_equal(lightcoco.convert(write(path, NEW)), NEW)
    assert "no sign of life" in caplog.text


def test_waiters_back_off(tmp_path, monkeypatch):
    clock = [0.0]
    fake = SimpleNamespace(monotonic=lambda: clock[-1], sleep=lambda seconds: clock.append(clock[-1] + seconds))
    with locks.exclusive(tmp_path / "lock", "hold"):
        monkeypatch.setattr(locks, "time", fake)
        with locks.exclusive(tmp_path / "lock", "wait"):
            assert clock[1] < 0.05 and clock[-1] >= locks.PATIENCE_SECONDS and len(clock) < 1.5 * clock[-1]


def test_another_hosts_staging_is_removed_only_once_it_is_silent(tmp_path):
    store = lightcoco.convert(path := write(tmp_path / "a.json", OLD))
    foreign = store / f".staging-00000000-1-{'0' * 32}"
    foreign.mkdir()
    lightcoco.convert(path, force=True)
    assert foreign.exists()
    os.utime(foreign, (time.time() - 3600,) * 2)
    lightcoco.convert(path, force=True)
    assert not foreign.exists()
