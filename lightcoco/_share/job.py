"""Which processes of this node are one job. Each works it out alone."""

from __future__ import annotations

import multiprocessing
import os
import sys
from contextlib import suppress

import psutil

JOB_VARIABLE = "_LIGHTCOCO_JOB"


def job_name() -> str:
    environment = os.environ
    if environment.get(JOB_VARIABLE):
        return f"token {environment[JOB_VARIABLE]}"
    # A step of one task may be an interactive shell, in which any number of jobs run.
    if environment.get("SLURM_STEP_NUM_TASKS", environment.get("SLURM_NTASKS", "1")) != "1" and (
        step := environment.get("SLURM_STEP_ID")
    ):
        return f"slurm {environment.get('SLURM_JOB_ID')}.{step}"
    launcher = _launcher()
    # One shell may launch several jobs. But Lightning's launcher is rank 0, which picks its port late.
    port = None if _runs_this_script(launcher) else environment.get("MASTER_PORT")
    return f"process {launcher.pid} {port}"


def _launcher() -> psutil.Process:
    process = psutil.Process()
    with suppress(psutil.Error):
        if parent := multiprocessing.parent_process():
            return psutil.Process(parent.pid)
        if getattr(multiprocessing.current_process(), "_inheriting", False):  # still importing the main module
            return process.parent() or process
        # psutil gives the environment that a process started with, whatever it has set since.
        while "LOCAL_RANK" in process.environ() and (above := process.parent()):
            process = above
    return process


def _runs_this_script(process: psutil.Process) -> bool:
    if process.pid == os.getpid():
        return True
    with suppress(psutil.Error):
        words = [os.path.basename(word) for word in process.cmdline()]
        return multiprocessing.parent_process() is None and os.path.basename(sys.argv[0]) in words[1:3]
    return False
