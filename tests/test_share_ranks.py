"""Real ranks under each launcher: one build for a job, never one for two jobs, and no files left."""

import pytest
from helpers import ROOT, free_port, load, python, start, wait_until

SCRIPT = ROOT / "tests/scripts/share_on_ranks.py"
WORKER_SEES = [["edited"], "added", -1, 10**6 - 1, True]


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def check_one_job(folder, cache):
    first, second = load(folder / "0.json"), load(folder / "1.json")
    assert first["same"] == second["same"] != first["again"] == second["again"]
    assert first["by_argument"] != second["by_argument"] and first["by_closure"] != second["by_closure"]
    for rank in (first, second):
        assert "KeyError('missing')" in rank["raised"] and "in <lambda>" in rank["raised"]
        assert "killed by SIGKILL" in rank["killed"]
    assert not files_in(cache)
    return first, second


def run_together(folder, *environments):
    ranks = [start(SCRIPT, "plain", folder, env={"TEST_RANK": str(n), **each}) for n, each in enumerate(environments)]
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
    assert [(each["total"], each["rank"], each["drew_here"]) for each in ranks] == [(2, 0, True), (2, 1, True)]
    assert log.count("it calls a collective") == 2


def test_lightnings_subprocesses_and_every_kind_of_worker(tmp_path, private_cache):
    python(SCRIPT, "lightning", tmp_path, env={"WORKERS": "fork spawn forkserver"})
    assert check_one_job(tmp_path, private_cache)[0]["workers"] == [WORKER_SEES] * 3


def test_forked_ranks(tmp_path, private_cache):
    python(SCRIPT, "fork", tmp_path)
    check_one_job(tmp_path, private_cache)


def slurm(step, tasks="2"):
    return {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": tasks}


@pytest.mark.parametrize("environment", [slurm("0"), {"_LIGHTCOCO_JOB": "a"}, {"RANK": "0", "MASTER_PORT": "1"}])
def test_a_step_a_token_or_a_launcher_makes_one_job(environment, tmp_path, private_cache):
    run_together(tmp_path, environment, environment)
    check_one_job(tmp_path, private_cache)


def test_other_jobs_never_get_the_result(tmp_path):
    jobs = [{}, {}, slurm("0"), slurm("1"), slurm("2", "1"), slurm("2", "1")]
    jobs += [{"_LIGHTCOCO_JOB": token} for token in "ab"] + [{"RANK": "0", "MASTER_PORT": port} for port in "12"]
    run_together(tmp_path, *({**job, "WAIT_FOR": str(len(jobs))} for job in jobs))
    assert len({load(path)["same"] for path in tmp_path.glob("*.json")}) == len(jobs)


def test_a_waiting_rank_says_so_and_outlives_the_building_one(tmp_path, private_cache):
    job = {"_LIGHTCOCO_JOB": "a", "BUILD_SECONDS": "200"}
    with start(SCRIPT, "plain", tmp_path, env=job) as building:
        try:
            (result,) = wait_until(lambda: list(private_cache.rglob("result")))
            with start(SCRIPT, "plain", tmp_path, env=job) as waiting:
                try:
                    assert f"waits for process {building.pid} to build __main__.Data" in waiting.stderr.readline()
                    building.kill()
                    wait_until(lambda: (result.parent / "turn").read_text() == str(waiting.pid))
                finally:
                    waiting.kill()
        finally:
            building.kill()
    assert files_in(private_cache)

    def is_tidied_by_the_next_job():  # once the orphaned builders have been ended too
        python("-c", "import lightcoco; lightcoco.share(int)()")
        return not files_in(private_cache)

    wait_until(is_tidied_by_the_next_job)
