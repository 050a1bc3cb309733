"""The globals that a builder names: ranks are told apart by them, and what it does to them is done in each rank."""

import argparse
import functools
import os
import string
import sys
import threading
from collections import Counter
from importlib import import_module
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


class Lazy:
    @functools.cached_property
    def split(self):
        return SPLIT


def with_default(split="train"):
    return split


def importing():
    import helpers

    return helpers.SPLIT


def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("split")
    return parser.parse_args().split


HELPERS = {"split": helper.__wrapped__}
TEMPLATE, LOCK, with_default.split = string.Template("train"), threading.Lock(), "train"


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
        (lambda: importing(), import_module("helpers"), "SPLIT", "val"),
        (lambda: Lazy().split, THIS, "SPLIT", "val"),
        (lambda: LOCK and TEMPLATE.substitute(), TEMPLATE, "template", "val"),
        (lambda: with_default(), with_default, "__defaults__", ("val",)),
        (lambda: with_default.split, with_default, "split", "val"),
        (lambda: sys.argv[1], sys, "argv", ["main", "val"]),
        (lambda: parse(), sys, "argv", ["main", "val"]),
    ],
)
def test_ranks_whose_globals_differ_get_their_own(read, home, name, value, monkeypatch, caplog):
    def first_call_of_another_rank():
        monkeypatch.setattr(api, "_calls", Counter())
        return share(lambda: (read(), os.getpid()))()

    monkeypatch.setattr(THIS, "CONFIG", CONFIG if home is CONFIG else Config())
    monkeypatch.setattr(sys, "argv", ["main", "train"])
    monkeypatch.setattr("helpers.SPLIT", "train", raising=False)
    first = first_call_of_another_rank()
    assert first == first_call_of_another_rank() and first[0] == "train" and first[1] != os.getpid()
    assert not caplog.text
    monkeypatch.setattr(home, name, value)
    assert first_call_of_another_rank()[0] == "val"
    assert "each get their own result" in caplog.text and "they differ in the global" in caplog.text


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
        parse.calls = 1
        LAST = Config.records = [{"id": n} for n in range(3000)]
        return LAST, NAMES, os.getpid()

    monkeypatch.setattr(Config, "records", None, raising=False)
    names = NAMES
    records, returned, builder = share(build)()
    assert builder != os.getpid() and type(records) is not list
    assert vars(parse).pop("calls") == 1
    assert LAST is records is Config.records and returned is NAMES is names and names == ["cat"]


def test_what_cannot_be_done_again_runs_in_place(tmp_path, caplog, monkeypatch):
    inner = NESTED["names"]
    share(lambda: NESTED["names"].append("cat"))()
    assert inner == ["cat"] and "changes the global test_share_globals.NESTED" in caplog.text
    monkeypatch.chdir(".")
    share(lambda: os.chdir(tmp_path))()
    assert tmp_path.samefile(".") and "it changes the working directory" in caplog.text
    with open(tmp_path / "log", "w") as file:
        monkeypatch.setattr(THIS, "LOG", file)
        share(lambda: LOG.write("loaded"))()
    assert (tmp_path / "log").read_text() == "loaded" and "the global test_share_globals.LOG" in caplog.text


def test_a_logger_need_not_pickle(monkeypatch):
    class Logger:
        def __init__(self):
            self.lock = threading.Lock()

    monkeypatch.setattr(THIS, "LOG", Logger())
    assert share(lambda: LOG and os.getpid())() != os.getpid()


def test_a_librarys_path_manager_may_change(monkeypatch):
    monkeypatch.setattr(THIS, "LOG", type("PathManager", (), {"__module__": "os"})())
    assert share(lambda: (setattr(LOG, "used", True), os.getpid()))()[1] != os.getpid()
