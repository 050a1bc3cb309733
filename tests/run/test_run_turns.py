"""The ranks of a job take turns to build, and never hang."""

import re
import shutil

import pytest
from helpers import ROOT, load, start

pytest.importorskip("torch")


@pytest.fixture
def job(tmp_path):
    """Runs the ranks to their end, and gives the log. `apart` gives each its own `lightcoco run`, as srun does."""
    folder = tmp_path / "job"

    def run(scenes, *options, ranks=2, apart=False, env=(), hooked=True):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        env = {"SCENES": scenes, "RANKS": str(ranks), **dict(env)}
        step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": str(ranks)}
        environments = [{**env, **step, "SLURM_PROCID": str(rank)} for rank in range(ranks)] if apart else [env]
        command = [*["-m", "lightcoco", "run", *options] * hooked, ROOT / "tests/scripts/taking_turns.py"]
        tasks = [start(*command, cwd=folder, env=each) for each in environments]
        try:
            printed, log = map("".join, zip(*(task.communicate(timeout=200) for task in tasks)))
        finally:
            for task in tasks:
                task.kill()
        survivors = ranks - (scenes == "dies")
        assert printed.count(f"12000 {777 + 3 / 7} {not hooked}\n") == survivors * len(scenes.split()), log
        return log

    return run


def builds(tmp_path, scene="plain"):
    return sorted(map(load, tmp_path.glob(f"job/built-{scene}-*.json")))


def most_at_once(tmp_path, scene="plain"):
    spans = builds(tmp_path, scene)
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def test_without_lightcoco_all_build_at_once(job, tmp_path):
    job("plain", hooked=False)
    assert most_at_once(tmp_path) == 2


def test_the_first_builds_alone_until_the_size_is_known_and_the_others_go_together(job, tmp_path):
    log = job("plain rank_0_first", ranks=3, apart=True)
    first, *others = builds(tmp_path)
    assert all(first[1] <= each[0] for each in others)
    assert most_at_once(tmp_path) == most_at_once(tmp_path, "rank_0_first") == 2
    assert re.findall("Data: .* MiB of heap is now .*, (.*)", log) == ["shared by 3 processes"]


def test_the_size_is_remembered_for_the_next_start_unless_the_job_dies(job, tmp_path):
    assert "used by 1 process" in job("dies")  # the killed rank has held nobody back, and the other has measured
    job("plain")
    assert most_at_once(tmp_path) == 2
    job("dies", ranks=1)
    job("plain")
    assert most_at_once(tmp_path) == 1


def test_builds_that_do_not_fit_go_one_at_a_time_unless_they_wait_for_one_another(job, tmp_path):
    waiting = ["barrier_first", "broadcast_last", "files"]
    log = job(" ".join(["plain", *waiting]), "--memory", "10MiB", ranks=3)
    assert most_at_once(tmp_path) == 1 and "only 1 can run at once. Expect up to" in log
    assert sorted(re.findall(r"lightcoco: (\w+): .* shared by 3 processes", log)) == ["Data", *waiting]


def test_a_finished_rank_waits_for_those_that_are_queued_and_long_turns_name_the_share(job, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from lightcoco._move import summary; summary._LONG_WAIT_SECONDS = 1")
    log = job("plain", env={"SECONDS_OF_WORK": "5", "TIMEOUT": "4", "PYTHONPATH": f"{ROOT}:{tmp_path}"})
    assert most_at_once(tmp_path) == 1
    naming = [line for line in log.splitlines() if "--share __main__:Data would build it once" in line]
    assert sorted(("took turns for" in line, "peaked at" in line) for line in naming) == [(False, True), (True, False)]
