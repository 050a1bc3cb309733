"""What turns take for free memory, and how they cope with sleepers, a missing cache and a stopped job."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from io import BytesIO
from types import SimpleNamespace

import psutil
import pytest
from helpers import cli, on_ranks, wait_until

from lightcoco._base.log import MIB
from lightcoco._move import board, heap, job, loading, room, turns
from lightcoco._run import launch

V1, V2 = "3:cpu:/\n4:memory:/job/step", "0::/job/step"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def make(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(room, "_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(room, "_CGROUPS", tmp_path)

    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)
    return make


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (V2, {"job/memory.max": 900, "job/memory.stat": "anon 500\nfile 9\nshmem 100", "job/step/memory.max": "max"}),
        (V2, {"job/memory.max": 5000, "job/memory.high": 900, "job/memory.stat": "anon 600"}),
        (V1, {"memory/job/memory.limit_in_bytes": 900, "memory/job/memory.stat": "total_rss 600\ntotal_cache 9"}),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/memory.stat": "hierarchical_memory_limit 900\ntotal_rss 600",
            },
        ),
    ],
)
def test_each_limit_of_a_cgroup_counts_and_its_page_cache_does_not(cgroups, membership, files):
    cgroups(membership, files)
    assert room.free_memory() == 300


@pytest.mark.parametrize("asked", [{"MEM_PER_NODE": 600}, {"MEM_PER_CPU": 100, "CPUS_ON_NODE": 6}])
def test_slurms_limit_counts_where_no_cgroup_enforces_it(cgroups, monkeypatch, asked):
    cgroups(V2, {})
    for name, value in {**asked, "JOB_ID": f"test-{os.getpid()}"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    holds = "import sys; held = b'x' * (100 << 20); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", holds], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert 470 * MIB < room.free_memory() + psutil.Process().memory_info().rss < 500 * MIB
    cgroups(V2, {"job/memory.max": 600 * MIB, "job/memory.stat": "anon 1"})
    assert room.free_memory() == 600 * MIB - 1


def test_a_build_is_measured_under_gvisor(monkeypatch):
    def status_without_details(path, *arguments, **options):
        with open(path, *arguments, **options) as file:
            return BytesIO(b"".join(line for line in file if not line.startswith((b"VmHWM", b"Rss"))))

    def measure():
        before, growth = heap.size(), heap.Growth()
        held = b"x" * 40 * MIB
        grown = heap.size() - before
        del held
        return grown, growth.peak()

    monkeypatch.setattr(heap, "open", status_without_details, raising=False)
    monkeypatch.setattr(heap, "_page_faults", int)
    assert min(on_ranks(measure)[0][0]) > 35 * MIB


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    """Two ranks, the first of which holds 40 MiB and sleeps. Gives whether the second built meanwhile, and the log."""
    monkeypatch.setattr(turns, "_IDLE_SECONDS", 0.1)

    def run(memory, seconds, before_each=lambda: None):
        def first():
            before_each()
            with turns.turn("Data") as turn:
                turn.wait()
                held = b"x" * 40 * MIB
                (tmp_path / "holds").touch()
                wait_until((tmp_path / "arrived").exists)
                deadline = time.monotonic() + seconds
                while time.monotonic() < deadline and not (tmp_path / "built").exists():
                    time.sleep(0.1)
                return held and (tmp_path / "built").exists()

        def second():
            wait_until((tmp_path / "holds").exists)
            with turns.turn("Data") as turn:
                (tmp_path / "arrived").touch()
                turn.wait()
                (tmp_path / "built").touch()

        monkeypatch.setattr(job, "options", job.RunOptions(memory=memory * MIB))
        (together, _), log = on_ranks(first, second, together=True)
        return together, log

    return run


def test_a_builder_that_sleeps_with_its_data_counts_against_the_limit(ranks):
    together, log = ranks(memory=60, seconds=0.8)
    assert not together and "only 1 can run at once" in log


def test_a_sleeper_holds_nobody_back_if_both_fit(ranks):
    assert ranks(memory=200, seconds=60)[0]


def test_a_sleeper_that_waits_for_the_other_rank_does_not_hang_the_job(ranks, monkeypatch):
    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 0.5)
    assert ranks(memory=60, seconds=60)[0]


def test_the_limit_holds_when_the_cache_is_gone_and_cannot_be_made_again(ranks, private_cache):
    def lose_the_folders():
        with board.open_board():
            shutil.rmtree(private_cache)
            private_cache.touch()
        shutil.rmtree(board._folder())

    together, log = ranks(memory=60, seconds=0.8, before_each=lose_the_folders)
    assert not together and "only 1 can run at once" in log


def build_nothing():
    with turns.turn("Data") as turn:
        turn.wait()


def test_it_is_said_if_there_can_be_no_turns(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "_TEMPORARY", tmp_path)
    monkeypatch.setattr(job, "options", job.RunOptions(memory=MIB))
    (tmp_path / f"lightcoco-turns-{os.geteuid()}").symlink_to(tmp_path)
    log = on_ranks(lambda: [build_nothing() for _ in range(2)])[1]
    assert log.count("--memory has no effect") == 1 and "must be a folder that you own" in log


def test_a_process_that_is_stopped_with_the_lock_blocks_nobody(tmp_path, monkeypatch):
    def stops():
        with board.open_board() as notes:
            notes.record("earlier")["measured"] = 5, 1
        with board.open_board():
            (tmp_path / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGSTOP)

    def goes_on():
        stopped = psutil.Process(int(wait_until(lambda: os.listdir(tmp_path))[0]))
        wait_until(lambda: stopped.status() == psutil.STATUS_STOPPED)
        build_nothing()
        stopped.resume()
        with board.open_board() as notes:
            return notes.cost("earlier"), notes.cost("Data 1") is not None

    monkeypatch.setattr(board, "_LOCK_SECONDS", 0.3)
    monkeypatch.setattr(turns, "_calls", type(turns._calls)())
    results, log = on_ranks(stops, goes_on, together=True)
    assert results[1] == ((5, 1), True) and log.count("seems to be stopped") == 1


@pytest.mark.parametrize(("memory", "is_together"), [(30, False), (500, True)])
def test_a_load_outside_any_builder_waits_only_if_it_does_not_fit(tmp_path, monkeypatch, memory, is_together):
    """Its size follows from the file's, so even on a first start nobody has to load alone."""
    (tmp_path / "a.json").write_text(json.dumps(["x" * 1000] * 5000))

    def slow():
        with turns.turn_to_load("a", 25 * MIB):
            (tmp_path / "began").touch()
            wait_until((tmp_path / "arrived").exists)
            wait_until((tmp_path / "loaded").exists) if is_together else time.sleep(1)
            return (tmp_path / "loaded").exists()

    def other():
        wait_until((tmp_path / "began").exists)
        (tmp_path / "arrived").touch()
        assert len(loading.load(tmp_path / "a.json")) == 5000
        (tmp_path / "loaded").touch()

    monkeypatch.setattr(job, "options", job.RunOptions(memory=memory * MIB))
    monkeypatch.setattr(turns, "_IDLE_SECONDS", 0.1)
    results, log = on_ranks(slow, other, together=True)
    assert results[0] == is_together and ("waits to load" in log) != is_together


SLOW_LOADS = """
import codecs, json, os, sys, time

def meet(name):
    open(name, "w").close()

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

def slowly(error):  # runs in the middle of the load
    meet("began")
    wait_for("arrived")
    time.sleep(1)
    return "", error.end

codecs.register_error("slowly", slowly)
if os.fork():
    kept = json.load(open("a.json", encoding="ascii", errors="slowly"))
    os.wait()
else:
    wait_for("began")
    meet("arrived")
    kept = json.load(open("b.json"))
"""


def test_the_option_limits_the_loads_of_a_script_without_torch_and_the_log_counts_the_wait(tmp_path):
    (tmp_path / "a.json").write_bytes(b'["\xff"' + b', "a cat"' * 500_000 + b"]")
    (tmp_path / "b.json").write_text(json.dumps([[n] for n in range(600_000)]))
    (tmp_path / "train.py").write_text(SLOW_LOADS)
    log = cli("run", "--memory", "30MiB", "train.py", cwd=tmp_path).stderr
    assert "waits to load 'b.json'" in log and "waiting for turns" in log and "waiting for turns 0.0" not in log
    assert int(re.search(r"(\d+) MiB more than before", log)[1]) > 40


def test_a_builder_takes_its_turn_while_another_thread_loads():
    def posted():
        with board.open_board() as notes:
            return [each["name"] for each in notes.builds.values()]

    def load():
        with turns.turn_to_load("a", MIB):
            began.set()
            is_built.wait()

    began, is_built, thread = threading.Event(), threading.Event(), threading.Thread(target=load, daemon=True)
    thread.start()
    began.wait()
    with turns.turn("Beside") as turn:
        turn.wait()
        is_built.set()
        thread.join()
        assert posted() == ["Beside"]
    assert posted() == []


def test_a_dataloaders_worker_takes_no_turn_and_is_not_counted_as_a_rank(monkeypatch):
    def load_in_worker():
        sys.modules["torch.utils.data"] = SimpleNamespace(get_worker_info=object)
        with turns.turn_to_load("a", MIB):
            return any(pid == os.getpid() for pid, _ in board._leases)

    assert on_ranks(load_in_worker)[0] == [False]


def test_run_raises_the_limit_on_open_files_within_reason(monkeypatch):
    def limit(soft=256):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, 1000))

    def raised(soft):
        limit(soft)
        launch._allow_more_open_files()
        return resource.getrlimit(resource.RLIMIT_NOFILE)

    assert cli("run", "sh", "-c", "ulimit -Sn", preexec_fn=limit).stdout == "1000\n"
    monkeypatch.setattr(launch, "_OPEN_FILES", 500)
    assert on_ranks(lambda: [raised(256), raised(700)])[0] == [[(500, 1000), (700, 1000)]]
