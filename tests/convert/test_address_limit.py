"""`convert` under `ulimit -v` works, or says what it needs."""

import resource
import sys

import pytest
from helpers import many, start, write

import lightcoco
from lightcoco._convert.sources.file import Source


def limited(mebibytes, *arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)

    with start(*arguments, preexec_fn=limit, env={"OPENBLAS_NUM_THREADS": "1"}) as process:
        errors = process.communicate(timeout=60)[1]
    return process.returncode, errors


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore the limit")
def test_a_low_limit_is_refused_and_a_modest_one_is_enough(tmp_path):
    command = "-m", "lightcoco", "convert", write(tmp_path / "a.json", many(2000)), "--workers"
    status, errors = limited(200, *command, 2)
    assert status == 1 and "`ulimit -v` allows only 200 MiB" in errors and "Traceback" not in errors
    if limited(300, "-c", "import numpy, pyarrow")[0]:
        pytest.skip("these builds of numpy and Arrow need more by themselves")
    assert limited(350, *command, 4) == (0, "")


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")])
def test_running_out_on_the_way_is_explained(tmp_path, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(Source, "scan", fail)
    with pytest.raises(lightcoco.StoreError, match=r"a\.json: cannot convert it: .*(memory|ulimit)"):
        lightcoco.convert(write(tmp_path / "a.json", many(3)))
    assert not (tmp_path / "a.lightcoco").exists()
