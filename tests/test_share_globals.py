"""The globals that a builder names: ranks are told apart by them, and what it does to them is done in each rank."""

import functools
import os
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from lightcoco import share
from lightcoco._share import api

THIS = sys.modules[__name__]


class Config:
    split = "train"


SPLIT, TABLE, OPTIONS, CONFIG = "train", {"splits": ["train"]}, SimpleNamespace(split="train"), Config()
NAMES, LAST, NESTED, LOG = [], None, {"names": []}, None


@functools.lru_cache(maxsize=0)
def helper():
    return [SPLIT for _ in range(1)][0]  # noqa: RUF015


class Loader:
    def load(self):
        return self.split

    @property
    def split(self):
        return helper()


HELPERS = {"split": helper.__wrapped__}


@pytest.mark.parametrize(
    ("read", "home", "name", "value"),
    [
        (lambda: SPLIT, THIS, "SPLIT", "val"),
        (lambda: helper(), THIS, "SPLIT", "val"),
        (lambda: Loader().load(), THIS, "SPLIT", "val"),
        (lambda: HELPERS["split"](), THIS, "SPLIT", "val"),
        (lambda: THIS.SPLIT, THIS, "SPLIT", "val"),
        (lambda: globals()["SPLIT"], THIS, "SPLIT", "val"),
        (lambda: TABLE["splits"][0], THIS, "TABLE", {"splits": ["val"]}),
        (lambda: OPTIONS.split, OPTIONS, "split", "val"),
        (lambda: CONFIG.split, CONFIG, "split", "val"),
        (lambda: CONFIG.split, Config, "split", "val"),
    ],
)
def test_ranks_whose_globals_differ_get_their_own(read, home, name, value, monkeypatch):
    def first_call_of_another_rank():
        monkeypatch.setattr(api, "_calls", Counter())
        return share(lambda: (read(), os.getpid()))()

    monkeypatch.setattr(THIS, "CONFIG", CONFIG if home is CONFIG else Config())
    first = first_call_of_another_rank()
    assert first == first_call_of_another_rank() and first[0] == "train" and first[1] != os.getpid()
    monkeypatch.setattr(home, name, value)
    assert first_call_of_another_rank()[0] == "val"


def test_the_environment_is_compared_and_set(monkeypatch):
    def build():
        os.environ["LOADED"] = os.getenv("SHARD")
        return os.environ["SHARD"], os.getpid()

    results = []
    for shard in "001":
        monkeypatch.setattr(api, "_calls", Counter())
        monkeypatch.setenv("SHARD", shard)
        monkeypatch.setenv("LOADED", "no")
        results.append(share(build)())
        assert results[-1][0] == shard == os.environ["LOADED"]
    assert results[0] == results[1] and results[0][1] != os.getpid()


def test_what_a_builder_sets_is_set_in_the_rank(monkeypatch):
    def build():
        global LAST
        NAMES.append("cat")
        LAST = Config.records = [{"id": n} for n in range(3000)]
        return LAST, NAMES, os.getpid()

    monkeypatch.setattr(Config, "records", None, raising=False)
    names = NAMES
    records, returned, builder = share(build)()
    assert builder != os.getpid() and type(records) is not list
    assert LAST is records is Config.records and returned is NAMES is names and names == ["cat"]


def test_what_cannot_be_done_again_runs_in_place(tmp_path, caplog, monkeypatch):
    inner = NESTED["names"]
    share(lambda: NESTED["names"].append("cat"))()
    assert inner == ["cat"] and "changes the global test_share_globals.NESTED" in caplog.text
    with open(tmp_path / "log", "w") as file:
        monkeypatch.setattr(THIS, "LOG", file)
        share(lambda: LOG.write("loaded"))()
    assert (tmp_path / "log").read_text() == "loaded" and "the global test_share_globals.LOG" in caplog.text
