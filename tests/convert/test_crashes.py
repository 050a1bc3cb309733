"""Races, kills and full disks, with real processes."""

import hashlib
import json
import logging
import os
import shutil
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest
from helpers import ROOT, assert_exports_equal, joined, many, start, write

import lightcoco
from lightcoco import LightCocoDataset, StoreError
from lightcoco._base import locks

OLD, NEW = many(40, "old"), many(40, "new")


def converters(path, *fault, count=1):
    """Processes that begin to convert at the same moment."""
    script = ROOT / "tests/scripts/faulty_convert.py"
    processes = [start(script, path, *fault, stdin=subprocess.PIPE) for _ in range(count)]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        process.stdin.close()
        process.stdin = None
    return processes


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
def test_sixteen_processes_open_one_file(tmp_path, locks):
    path = write(tmp_path / "a.json", content := many(2000))
    outputs = [process.communicate(timeout=120) for process in converters(path, locks, 16, count=16)]
    assert [stdout.split()[1:] for stdout, _ in outputs] == [[digest(content)]] * 16, outputs
    converted = sum(stdout.startswith("True") for stdout, _ in outputs)
    assert converted == (1 if locks == "working" else 16)
    assert_next_run_cleans_up(path, content)


def test_every_waiter_learns_what_is_wrong_with_a_bad_file(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(many(5000))[:-9])
    for process in converters(tmp_path / "a.json", "working", count=6):
        assert "the file ends early" in process.communicate(timeout=60)[1]


@pytest.mark.parametrize("older", [False, True])
def test_a_kill_before_any_change_to_the_file_system(tmp_path, older):
    outcomes = set()
    for point in range(1 + older, 200, 2):
        path = tmp_path / f"{point}.json"
        if older:
            lightcoco.convert(write(path, many(3)))
            lightcoco.convert(write(path, OLD))
        (process,) = converters(write(path, NEW), "kill", point)
        _, stderr = process.communicate(timeout=60)
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL, stderr
        try:
            records = as_it_is(path.with_suffix(".lightcoco"))
        except (StoreError, FileNotFoundError):
            outcomes.add("nothing")
        else:
            outcomes.add({repr(joined(OLD)): "old", repr(joined(NEW)): "new"}[repr(records)])
        assert_next_run_cleans_up(path, NEW)
    assert process.returncode == 0 and outcomes == {"old" if older else "nothing", "new"}


@pytest.mark.parametrize("stage", [".run", ".arrow"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_waiter_carries_on_when_the_converter_is_stopped(tmp_path, how, stage):
    store = lightcoco.convert(path := write(tmp_path / "a.json", OLD))
    (process,) = converters(write(path, content := many(3000)), f"pause{stage}")
    assert process.stdout.readline() == "paused\n"
    (waiter,) = converters(path, "working")
    assert f"waiting for another process to convert {path}" in waiter.stderr.readline()
    assert as_it_is(store) == joined(OLD)
    for number in (how, signal.SIGCONT):
        process.send_signal(number)
    assert process.communicate(timeout=60) and process.returncode != 0
    assert waiter.communicate(timeout=60)[0].split() == ["True", digest(content)]
    assert not list(store.glob(".staging-*"))


@pytest.mark.parametrize("limit", [100, 2000, 5000])
def test_a_write_that_fails_keeps_the_older_store(tmp_path, limit):
    store = lightcoco.convert(path := write(tmp_path / "a.json", OLD))
    (process,) = converters(write(path, NEW), "full", limit)
    assert f"StoreError: {path}: cannot write {store}: File too large" in process.communicate(timeout=60)[1]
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
