"""Ranks that are started apart, each under its own `lightcoco run` as srun does, take turns and never hang."""

import itertools
import signal

import pytest
from helpers import ROOT, load, start

pytest.importorskip("torch")

STEPS = itertools.count()
PRINTED = f"20000 {777 + 3 / 7}"


def job(folder, scene, *options, ranks=2, env=(), hooked=True):
    """Gives the most ranks that built at once, and the log."""
    for pattern in ("group", "built-*", "ready-*", "inside-*"):
        for path in folder.glob(pattern):
            path.unlink()
    env = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": str(next(STEPS)), "SLURM_STEP_NUM_TASKS": str(ranks), **dict(env)}
    command = [*["-m", "lightcoco", "run", *options] * hooked, ROOT / "tests/scripts/taking_turns.py", scene, ranks]
    tasks = [start(*command, cwd=folder, env={**env, "SLURM_PROCID": str(rank)}) for rank in range(ranks)]
    try:
        printed, logs = zip(*(task.communicate(timeout=200) for task in tasks))
    finally:
        for task in tasks:
            task.kill()
    survivors = [text for task, text in zip(tasks, printed) if task.returncode != -signal.SIGKILL]
    assert len(survivors) == ranks - ("DIES" in env)
    assert all(text.endswith(f"{PRINTED} {not hooked}\n") for text in survivors), logs
    spans = list(map(load, folder.glob("built-*.json")))
    return max(sum(a <= moment < b for a, b in spans) for moment, _ in spans), "".join(logs)


def test_without_lightcoco_all_build_at_once(tmp_path):
    assert job(tmp_path, "plain", hooked=False)[0] == 2


def test_the_first_builds_alone_until_the_size_is_known(tmp_path):
    at_once, log = job(tmp_path, "plain", ranks=3)
    first, *others = sorted(map(load, tmp_path.glob("built-*.json")))
    assert at_once == 2 and all(first[1] <= each[0] for each in others)
    assert log.count("MiB of heap is now") == log.count("shared by 3 processes") == 1
    assert job(tmp_path, "plain", ranks=3)[0] == 3


def test_the_size_is_forgotten_if_the_job_dies(tmp_path):
    assert job(tmp_path, "plain")[0] == 1
    script = (ROOT / "tests/scripts/taking_turns.py", "plain", 2)
    env = {"SLURM_PROCID": "0", "DIES": "1"}
    with start("-m", "lightcoco", "run", *script, cwd=tmp_path, env=env) as dying:
        assert dying.wait(100) == -signal.SIGKILL
    assert job(tmp_path, "plain")[0] == 1


def test_builds_that_do_not_fit_go_one_at_a_time_and_say_how_long(tmp_path):
    at_once, log = job(tmp_path, "plain", "--memory", "10MiB", ranks=3)
    assert at_once == 1 and "only 1 can run at once. Expect up to" in log


@pytest.mark.parametrize("scene", ["barrier first", "broadcast last", "files"])
def test_a_builder_that_waits_for_the_other_ranks_holds_nobody_back(tmp_path, scene):
    assert "shared by 2 processes" in job(tmp_path, scene, "--memory", "10MiB")[1]


def test_a_killed_rank_holds_nobody_back(tmp_path):
    assert "used by 1 process" in job(tmp_path, "plain", env={"DIES": "1"})[1]


def test_a_finished_rank_waits_for_those_that_are_queued(tmp_path):
    assert job(tmp_path, "plain", env={"SECONDS_OF_WORK": "7", "TIMEOUT": "5"})[0] == 1


def test_ranks_behind_a_barrier_for_rank_0_go_together(tmp_path):
    assert job(tmp_path, "rank 0 first", ranks=3)[0] == 2


def test_long_turns_over_equal_data_name_the_share_that_builds_once(tmp_path):
    shorter = "from lightcoco._move import summary; summary._LONG_WAIT_SECONDS = 1"
    (tmp_path / "sitecustomize.py").write_text(shorter)
    log = job(tmp_path, "plain", env={"PYTHONPATH": f"{ROOT}:{tmp_path}"})[1]
    naming = [line for line in log.splitlines() if "--share __main__:Data would build it once" in line]
    assert sorted(("took turns for" in line, "peaked at" in line) for line in naming) == [(False, True), (True, False)]
