"""One draw for a job however its ranks are timed, another for the next job, and files that last just long enough."""

import fcntl
import gc
import multiprocessing
import shutil

import numpy as np
import pytest
from helpers import on_ranks, python, start

from lightcoco import share
from lightcoco._move import folders

DRAW = """
import multiprocessing, os, random, sys, lightcoco

def draw():
    return lightcoco.share(lambda: [{"n": random.random()} for _ in range(3000)])()[7]["n"]

def rank(go):
    go.wait()
    print(draw(), flush=True)

if sys.argv[1:] == ["children"]:
    for experiment in range(2):
        context = multiprocessing.get_context("fork")
        gates = [context.Event() for _ in range(2)]
        ranks = [context.Process(target=rank, args=(gate,)) for gate in gates]
        for each in ranks:
            each.start()
        for each, gate in zip(ranks, gates):
            gate.set()
            each.join()
else:
    print(draw(), flush=True)
    sys.argv[1:] and input()
"""
SLURM = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}
LAUNCHERS = {
    "variables": lambda rank: {"RANK": rank, "WORLD_SIZE": "2", "MASTER_PORT": "1"},
    "srun": lambda rank: {**SLURM, "SLURM_PROCID": rank},
}


def results_in(cache):
    return list(cache.rglob("result"))


@pytest.fixture
def script(tmp_path):
    (tmp_path / "draw.py").write_text(DRAW)
    return tmp_path / "draw.py"


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_rank_that_starts_after_the_first_has_ended_gets_its_draw(launcher, script, private_cache):
    with start("-c", "input()", stdin=-1) as bystander:  # another child of the launcher, which is no rank
        draws = [python(script, env=LAUNCHERS[launcher](rank)).stdout for rank in "0110"]
        bystander.communicate("\n")
    assert draws[0] == draws[1] != draws[2] == draws[3] and not results_in(private_cache)


def test_so_does_a_slow_child_but_not_the_children_of_the_next_experiment(script, private_cache):
    draws = python(script, "children").stdout.split()
    assert draws[0] == draws[1] != draws[2] == draws[3] and not results_in(private_cache)


@pytest.mark.parametrize("command", [[], ["-m", "lightcoco", "run"]])
def test_two_experiments_in_one_interactive_step_are_two_jobs(command, script, private_cache):
    shell = {**SLURM, "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}
    with start(*command, script, "wait", env=shell, stdin=-1) as first:
        assert float(first.stdout.readline()) != float(python(*command, script, env=shell).stdout)
        first.communicate("\n")
    assert not results_in(private_cache)


def test_the_lock_of_an_nfs_client_is_seen_by_the_host_that_exports_the_cache(private_cache):
    folder = folders.private_folder(folders.NODES, "client@boot", "file")
    with open(folder / "users", "w+") as users:
        fcntl.lockf(users, fcntl.LOCK_SH)  # as the server takes it for a client
        python("-c", "import lightcoco; lightcoco.share(int)()")
        assert folder.exists()
    python("-c", "import lightcoco; lightcoco.share(int)()")
    assert not folder.exists()


def trial(number):
    return {"records": [{"id": n, "trial": number} for n in range(3000)], "table": np.arange(10**5)}


def lines(number):
    yield from trial(number)["records"]


def in_a_spawned_worker(box):
    """The worker opens the file only after this process has dropped the data."""
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    read = "queue.put((data['records'][5], int(data['table'][-1])))"  # as text, or the worker would import the tests
    worker = context.Process(target=exec, args=(read, {"data": box.pop(), "queue": queue}))
    worker.start()
    gc.collect()
    worker.join()
    return worker.exitcode == 0 and queue.get()


def test_the_files_of_dropped_results_go(private_cache):
    for number in range(5):
        kept = [share(trial)(number), share(lines)(number)]
        gc.collect()
        assert len(results_in(private_cache)) == 3
    del kept[1]
    assert in_a_spawned_worker(kept) == ({"id": 5, "trial": 4}, 99_999)
    gc.collect()
    assert not results_in(private_cache)


def test_in_a_job_they_go_once_every_rank_has_had_them(tmp_path, private_cache):
    code = "import gc, lightcoco, random\n"
    code += "draws = [lightcoco.share(lambda: [[random.random()]] * 9000)()[0][0] for _ in range(3)]\n"
    code += "gc.collect(); print(draws, flush=True); input()"
    with start("-c", code, env=LAUNCHERS["variables"]("0"), stdin=-1) as fast:
        draws = fast.stdout.readline()
        assert len(results_in(private_cache)) == 3
        with start("-c", code, env=LAUNCHERS["variables"]("1"), stdin=-1) as slow:
            assert slow.stdout.readline() == draws and not results_in(private_cache)
            assert slow.communicate("\n")[1].count("all ranks get this one draw") == 1


@pytest.mark.parametrize("can_write", [True, False])
def test_workers_go_on_after_the_cache_was_deleted(can_write, private_cache):
    def rank():
        data = share(trial)(1)
        shutil.rmtree(private_cache)
        if not can_write:
            private_cache.touch()
        return [in_a_spawned_worker([data]) for _ in range(2)]

    assert on_ranks(rank)[0] == [[({"id": 5, "trial": 1}, 99_999)] * 2]
