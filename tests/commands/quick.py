"""Quick forms of two helpers, for tests that call them many times."""

import io
import json
import logging
import os
import subprocess
from contextlib import redirect_stderr, redirect_stdout

from helpers import assert_same, load

from lightcoco._cli import main


def command(*arguments, cwd=".", status=0):
    """As `helpers.cli`, in this process."""
    streams = stdout, stderr = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    logger, handler, folder = logging.getLogger("lightcoco"), logging.StreamHandler(stderr), os.getcwd()
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        os.chdir(cwd)
        with redirect_stdout(stdout), redirect_stderr(stderr):
            returned = main(list(map(str, arguments)))
    finally:
        os.chdir(folder)
        logger.removeHandler(handler)
    result = subprocess.CompletedProcess(arguments, returned, *(each.buffer.getvalue().decode() for each in streams))
    assert returned == status, result
    return result


def assert_same_files(actual, expected):
    """Equal texts mean equal values, types and order. Only a failure needs the slow walk that says where."""
    if json.dumps(load(actual)) != json.dumps(load(expected)):
        assert_same(load(actual), load(expected), key_order=True)
