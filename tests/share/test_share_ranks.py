"""Real ranks under each launcher: one build for a job, never one for two jobs, and no files left."""

import json
from importlib.util import find_spec
from multiprocessing import forkserver

import pytest
from helpers import ROOT, free_port, load, python, start, wait_until

SCRIPT = ROOT / "tests/scripts/share_on_ranks.py"
WORKER_SEES = [["edited"], "added", -1, 10**6 - 1, True]


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "sizes"]


def check_one_job(folder, cache):
    first, second = load(folder / "0.json"), load(folder / "1.json")
    assert first["same"] == second["same"] != first["again"] == second["again"]
    assert first["by_argument"] != second["by_argument"] and first["by_closure"] != second["by_closure"]
    for rank in (first, second):
        assert "KeyError('missing')" in rank["raised"]
    assert "in <lambda>" in first["raised"] + second["raised"]
    assert not files_in(cache)
    return first, second


def run_together(folder, *environments, command=()):
    ranks = [
        start(*command, SCRIPT, "plain", folder, env={"TEST_RANK": str(n), **each})
        for n, each in enumerate(environments)
    ]
    logs = [rank.communicate(timeout=250)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * len(ranks), logs
    return "".join(logs)


@pytest.mark.parametrize("launch", ["torchrun", "torch-spawn"])
def test_torch_launchers_before_and_after_the_process_group(launch, tmp_path, private_cache):
    pytest.importorskip("torch")
    torchrun = ["-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={free_port()}"]
    launcher, workers = (torchrun, "spawn") if launch == "torchrun" else ([], "fork")
    log = python(*launcher, SCRIPT, launch, tmp_path, env={"WORKERS": workers}).stderr
    ranks = check_one_job(tmp_path, private_cache)
    assert ranks[0]["after"] == ranks[1]["after"] and ranks[0]["workers"] == [WORKER_SEES]
    assert [(each["total"], each["rank"]) for each in ranks] == [(2, 0), (2, 1)]
    assert log.count("it calls a collective") == log.count("it asks for its rank") == 1


def test_lightnings_subprocesses_and_every_kind_of_worker(tmp_path, private_cache):
    python("-W", "ignore", SCRIPT, "lightning", tmp_path, env={"WORKERS": "fork spawn forkserver"})
    assert check_one_job(tmp_path, private_cache)[0]["workers"] == [WORKER_SEES] * 3


def test_forked_ranks(tmp_path, private_cache):
    python(SCRIPT, "fork", tmp_path)
    check_one_job(tmp_path, private_cache)


def slurm(step, tasks="2"):
    return {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": tasks}


def launched(rank, port="1"):
    return {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_PORT": port}


LAUNCHERS = {
    "srun": lambda rank: slurm("0"),
    "a token": lambda rank: {"PYTHON_LIGHTCOCO_JOB": "a"},
    "variables": launched,
    "variables that are set later": lambda rank: {"SET_LATER": json.dumps(launched(rank))},
    "setproctitle": lambda rank: {**launched(rank), "TITLE": "1"},
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_what_makes_one_job(launcher, tmp_path, private_cache):
    if launcher == "setproctitle":
        pytest.importorskip("setproctitle")
    forkserver.ensure_running()  # another child of the launcher, for which no file may be kept
    run_together(tmp_path, *map(LAUNCHERS[launcher], range(2)))
    check_one_job(tmp_path, private_cache)


@pytest.mark.parametrize("launcher", ["srun", "variables"])
def test_so_it_does_with_one_lightcoco_run_for_each_task(launcher, tmp_path, private_cache):
    run_together(tmp_path, *map(LAUNCHERS[launcher], range(2)), command=["-m", "lightcoco", "run"])
    check_one_job(tmp_path, private_cache)


@pytest.mark.skipif(not find_spec("lightning_fabric"), reason="needs lightning_fabric")
def test_lightning_fabric(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, lightcoco, lightning_fabric\n"
        "before = lightcoco.share(os.getpid)()\n"
        "fabric = lightning_fabric.Fabric(accelerator='cpu', devices=2, strategy='ddp')\n"
        "fabric.launch()\n"
        "os.write(1, f'{before} {lightcoco.share(os.getpid)()}\\n'.encode())\n"
        "fabric.barrier()\n"
    )
    first, second = python("-W", "ignore", "train.py", cwd=tmp_path).stdout.splitlines()
    assert first == second


@pytest.mark.parametrize("command", [[], ["-m", "lightcoco", "run"]])
def test_other_jobs_never_get_the_result(tmp_path, command):
    jobs = [{}, {}, slurm("0"), slurm("1"), slurm("2", "1"), slurm("2", "1")]
    jobs += [launched(0, "1"), launched(1, "2"), launched(0, "3"), launched(0, "3")]  # the last two inherit a pod's
    run_together(tmp_path, *({**job, "WAIT_FOR": str(len(jobs))} for job in jobs), command=command)
    assert len({load(path)["same"] for path in tmp_path.glob("*.json")}) == len(jobs)


def test_a_waiting_rank_says_so_and_fails_clearly_if_the_building_one_is_killed(tmp_path, private_cache):
    job = {"PYTHON_LIGHTCOCO_JOB": "a", "BUILD_SECONDS": "200"}
    with start(SCRIPT, "plain", tmp_path, env=job) as building:
        try:
            wait_until((tmp_path / "building").exists)
            with start(SCRIPT, "plain", tmp_path, env=job) as waiting:
                try:
                    assert f"waits for process {building.pid} to build __main__.Data" in waiting.stderr.readline()
                    building.kill()
                    assert f"process {building.pid} was killed while it was building" in waiting.stderr.read()
                finally:
                    waiting.kill()
        finally:
            building.kill()
    assert not files_in(private_cache)
