import inspect
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell ignores Ctrl-C in its background jobs, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--needing", metavar="A|B", help="run only the tests that name one of these libraries")


def pytest_collection_modifyitems(config, items):
    """An environment that exists for one library need not repeat the tests that pass without it."""

    def text_of(item):
        module_skips = re.findall(r"^\S.*importorskip.*", Path(item.path).read_text(encoding="utf-8"), re.MULTILINE)
        return " ".join([item.name, inspect.getsource(item.function), *module_skips])

    if libraries := config.getoption("needing"):
        items[:] = [item for item in items if re.search(libraries, text_of(item))]


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("LIGHTCOCO_CACHE", str(cache))
    return cache


@pytest.fixture
def shared():
    """The folder of real files and reference values, which is not part of the project."""
    folder = os.environ.get("LIGHTCOCO_SHARED")
    if not folder:
        pytest.skip("LIGHTCOCO_SHARED is not set")
    return Path(folder)


@pytest.fixture
def corpus_file(shared, tmp_path):
    """Copies a real file into the test's folder, so that its store is written there."""
    return lambda name, folder="corpus": Path(shutil.copyfile(shared / folder / name, tmp_path / name))
