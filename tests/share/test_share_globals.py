"""The globals that a builder names: ranks are told apart by them, and if it changes them, each rank builds."""

import argparse
import functools
import os
import string
import sys
import threading
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace

import pytest
from helpers import on_ranks, who_built

from lightcoco import share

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
EDITED = Config()
EDITED.split = "val"
# How a builder reads a value, and the attribute that the third rank sets to make it another.
READS = [
    (lambda: SPLIT, THIS, "SPLIT", "val"),
    (lambda: helper(), THIS, "SPLIT", "val"),
    (lambda: Loader().load(), THIS, "SPLIT", "val"),
    (lambda: HELPERS["split"](), THIS, "SPLIT", "val"),
    (lambda: THIS.SPLIT, THIS, "SPLIT", "val"),
    (lambda: globals()["SPLIT"], THIS, "SPLIT", "val"),
    (lambda: TABLE["splits"][0], THIS, "TABLE", {"splits": ["val"]}),
    (lambda: OPTIONS.split, OPTIONS, "split", "val"),
    (lambda: CONFIG.split, THIS, "CONFIG", EDITED),
    (lambda: CONFIG.split, Config, "split", "val"),
    (lambda: importing(), import_module("helpers"), "SPLIT", "val"),
    (lambda: Lazy().split, THIS, "SPLIT", "val"),
    (lambda: LOCK and TEMPLATE.substitute(), TEMPLATE, "template", "val"),
    (lambda: with_default(), with_default, "__defaults__", ("val",)),
    (lambda: with_default.split, with_default, "split", "val"),
    (lambda: sys.argv[1], sys, "argv", ["main", "val"]),
    (lambda: parse(), sys, "argv", ["main", "val"]),
]


def test_ranks_whose_globals_differ_get_their_own(monkeypatch):
    def result(read, home, name, value, differs):
        with monkeypatch.context() as patch:
            if differs:
                patch.setattr(home, name, value)
            return share(lambda: (read(), os.getpid()))()

    monkeypatch.setattr(sys, "argv", ["main", "train"])
    monkeypatch.setattr("helpers.SPLIT", "train", raising=False)
    ranks = [lambda differs=differs: [result(*each, differs) for each in READS] for differs in (False, False, True)]
    (first, second, third), log = on_ranks(*ranks)
    assert first == second and [split for split, _ in first] == ["train"] * len(READS)
    assert [split for split, _ in third] == ["val"] * len(READS)
    assert log.count("each get their own result") == log.count("they differ in the global") == len(READS)


def test_the_environment_is_compared_and_set():
    def build():
        os.environ["LOADED"] = os.getenv("SHARD")
        return os.environ["SHARD"], os.getpid()

    def rank(shard):
        os.environ.update(SHARD=shard, LOADED="no")
        return (*share(build)(), os.environ["LOADED"])

    (first, second, third), _ = on_ranks(*(functools.partial(rank, shard) for shard in "001"))
    assert first == second and first[::2] == ("0", "0") and third[::2] == ("1", "1")


def test_what_a_builder_sets_is_set_in_every_rank():
    def build():
        global LAST
        NAMES.append("cat")
        LAST = Config.records = [{"id": n} for n in range(20_000)]
        return LAST, NAMES

    def rank():
        names = NAMES
        records, returned = share(build)()
        return type(records) is not list, LAST is records is Config.records, returned is NAMES is names, names

    assert on_ranks(rank, rank)[0] == [(True, True, True, ["cat"])] * 2


def test_other_changes_happen_in_every_rank_too(tmp_path):
    def rank():
        global LOG
        inner = NESTED["names"]
        share(lambda: NESTED["names"].append("cat"))()
        share(lambda: os.chdir(tmp_path))()
        with open(tmp_path / "log", "a") as LOG:
            share(lambda: LOG.write("loaded"))()
        return inner, tmp_path.samefile(".")

    results, log = on_ranks(rank, rank)
    assert results == [(["cat"], True)] * 2 and (tmp_path / "log").read_text() == "loaded" * 2
    assert all(name in log for name in ("test_share_globals.NESTED", "the working directory", "test_share_globals.LOG"))


def test_naming_logurus_logger_still_gives_one_build(monkeypatch, tmp_path):
    logger = pytest.importorskip("loguru").logger
    monkeypatch.setattr(THIS, "LOG", logger)

    def rank():
        logger.remove()
        logger.add(tmp_path / f"{os.getpid()}.log")
        return share(lambda: LOG.info("loading") or os.getpid())()

    assert who_built(rank) == (1, "")


@dataclass
class Settings:
    split: str = "train"


def test_naming_a_dataclass_gives_one_build():
    @dataclass
    class Local:
        size: int = 1

    assert who_built(share(lambda: Settings().split and Local().size and os.getpid())) == (1, "")


def test_a_librarys_path_manager_may_change(monkeypatch):
    monkeypatch.setattr(THIS, "LOG", type("PathManager", (), {"__module__": "os"})())
    assert who_built(share(lambda: setattr(LOG, "used", True) or os.getpid())) == (1, "")
