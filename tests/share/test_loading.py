"""Loads through the kernel equal Python's own, in values, types, key order, errors and what they leave behind."""

import gc
import gzip
import io
import json
import os
import pickle
import random
import signal
import sys
import tracemalloc
import weakref
from collections import OrderedDict
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from helpers import cli, many, write

import lightcoco
from lightcoco import _kernel
from lightcoco._base.fingerprint import fingerprint
from lightcoco._kernel import plain
from lightcoco._move import heap, loading
from tools import fuzz_kernel

pytestmark = pytest.mark.skipif(_kernel.backend is plain, reason="the kernel is not compiled")

RECORDS = '[{"name": "a cat", "box": [1000, 2.5]},\r\n {"name": "a cat", "box": [1000, 2.5], "é": "猫"}]\r\n'


@pytest.fixture
def hooked(monkeypatch):
    """Gives a block within which `json` is as under `lightcoco run`, and every text is large."""

    @contextmanager
    def block(is_left=lambda name: False):
        with monkeypatch.context() as patch:
            for name in ("__code__", "__defaults__", "__kwdefaults__", "__dict__"):
                value = getattr(json.load, name)
                patch.setattr(json.load, name, dict(value) if name == "__dict__" else value)
            patch.setattr(json, "_default_decoder", json.JSONDecoder())
            patch.setattr(loading, "LARGE", 1)
            patch.setattr(loading, "PIECE", 61)
            loading.install(is_left)
            yield patch

    return block


@pytest.fixture
def records(tmp_path):
    (tmp_path / "records.json").write_bytes(RECORDS.encode())
    return tmp_path / "records.json"


def is_shared(records):
    return records[0]["name"] is records[1]["name"]


def outcome(path, mode="r", before=lambda file: None, load=lambda file: json.load(file), **options):
    """All that a program can see of a load."""
    with open(path, mode, **options) as file:
        before(file)
        try:
            result = repr(load(file))
        except Exception as error:
            result = repr(error), vars(error), repr(error.__context__)
        with suppress(OSError, ValueError):
            result = result, file.tell(), getattr(file, "newlines", None), file.read()
        return result


def assert_as_python(hooked, *arguments, **options):
    expected = outcome(*arguments, **options)
    with hooked():
        assert outcome(*arguments, **options) == expected


def test_it_equals_json_on_random_texts():
    assert 300 < sum(fuzz_kernel.check_loader(random.Random(seed)) for seed in range(1000)) < 900


def test_it_equals_json_on_real_files(shared, hooked):
    paths = [path for folder in ("corpus", "cases", "shapes") for path in (shared / folder).rglob("*.json*")]
    assert len(paths) > 70
    for path in paths:
        assert_as_python(hooked, path, encoding="utf-8")


@pytest.mark.parametrize("mode", ["r", "rb", "r+"])
def test_unusual_and_invalid_texts(hooked, tmp_path, mode):
    texts = [
        b'[1, 1.0, true, 0, 0.0, -0.0, -0, false, "1", 4607182418800017408, 1e400, -Infinity, 12345678901234567890]',
        b'{"a": 1, "b": 2, "\\u0061": 3}',
        b'["\\ud83d", "\\ud83d\\ude00", "\\ude00\\ud83d", "\\u0000", "\\u0100", "\\u0000\\u0001"]',
        b'["\xed\xa0\xbd\\ude00"]',
        *(b"", b" ", b" 1 ", b"[1,]", b"[1] 2", b"[1]\0", b'["\t"]', b"[01]", b"[nul]", b"\xef\xbb\xbf[]"),
        *(RECORDS.encode()[:-9], RECORDS.encode() * 2, RECORDS.encode() + b"\xff", RECORDS.encode("utf-16")),
        *(b"[" * depth + b"]" * depth for depth in (200, 201, 500, 10**6)),
        *(b"9" * digits for digits in (4300, 4301)),
    ]
    for text in texts:
        (tmp_path / "a.json").write_bytes(text)
        assert_as_python(hooked, tmp_path / "a.json", mode)
        assert_as_python(hooked, tmp_path / "a.json", mode, load=lambda file: json.loads(file.read()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1", "ascii", "gbk"])
def test_the_file_decodes_its_own_text(hooked, records, encoding):
    for written in ("utf-8", encoding):
        records.write_bytes(RECORDS.encode(written, "replace"))
        for options in ({}, {"errors": "surrogateescape"}, {"errors": "ignore"}, {"newline": ""}):
            assert_as_python(hooked, records, encoding=encoding, **options)


def test_files_in_any_state(hooked, records):
    records.write_bytes(b"[0]\n" + RECORDS.encode())
    for mode in ("r", "rb", "a", "a+"):
        for before in (lambda f: f.seek(4), lambda f: f.seek(0), lambda f: f.close(), lambda f: f.seek(0, 2)):
            assert_as_python(hooked, records, mode, before)
    for before in (next, lambda f: f.readline(), lambda f: setattr(f, "read", lambda size=None: "[7]")):
        assert_as_python(hooked, records, "r", before)


def test_options_and_wrong_calls(hooked, records):
    for load in (
        lambda file: json.load(file, object_pairs_hook=OrderedDict),
        lambda file: json.load(file, parse_float=str),
        lambda file: json.load(fp=file),
        lambda file: json.load(file, None),
        lambda file: json.load(file=file),
        lambda file: json.load(file.name),
        lambda file: json._default_decoder.raw_decode(file.read()),
    ):
        assert_as_python(hooked, records, load=load)


def test_every_way_of_loading_shares_values_but_no_container(hooked, records):
    records.with_suffix(".gz").write_bytes(gzip.compress(RECORDS.encode()))
    with hooked(), open(records) as text, open(records, "rb") as binary, gzip.open(records.with_suffix(".gz")) as gz:
        loads = [
            *map(json.load, (text, binary, gz, io.StringIO(RECORDS))),
            json.loads(RECORDS),
            lightcoco.load(records),
        ]
        nan, *empty = json.loads("[NaN, [], [], {}, {}]")
    assert nan is json.loads("NaN") and len(set(map(id, empty))) == 4
    for first, second in loads:
        assert first["name"] is second["name"] and list(map(id, first["box"])) == list(map(id, second["box"]))
        first["box"][0] += 1
        first["name"] += "s"
        assert second == {"name": "a cat", "box": [1000, 2.5], "é": "猫"}


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(json, "loads", lambda text, **_: "patched"),
        lambda patch: patch.setitem(json.load.__kwdefaults__, "parse_float", str),
        lambda patch: patch.setattr(json, "_default_decoder", json.JSONDecoder(parse_int=float)),
        lambda patch: patch.setattr(json._default_decoder, "scan_once", json.JSONDecoder(parse_int=str).scan_once),
        lambda patch: patch.setattr(json.JSONDecoder, "raw_decode", lambda _, text, idx: ("patched", len(text))),
    ],
)
def test_a_patched_parser_is_obeyed(hooked, monkeypatch, records, change):
    with monkeypatch.context() as patch:
        change(patch)
        expected = outcome(records)
    assert expected != outcome(records)
    with hooked() as patch:
        assert loading.is_json_unpatched()
        change(patch)
        with loading.of_every_text():
            assert not loading.is_json_unpatched() and outcome(records) == expected


@pytest.mark.skipif(not hasattr(sys, "set_int_max_str_digits"), reason="this Python has no such limit")
@pytest.mark.parametrize("limit", [0, 640])
def test_the_limit_on_digits_is_the_programs(hooked, records, limit):
    records.write_text(f"[{'9' * 700}, {'9' * 5000}]")
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(limit)
    try:
        assert_as_python(hooked, records)
    finally:
        sys.set_int_max_str_digits(before)


def test_what_is_left_alone_is_loaded_by_python(hooked, records):
    with hooked(is_left=lambda name: True), open(records) as file:
        assert not is_shared(json.load(file)) and not is_shared(json.loads(RECORDS))
        with loading.of_every_text():
            assert not is_shared(json.loads(RECORDS))


def test_under_run_a_left_file_is_pythons_however_it_is_read(tmp_path):
    script = """
import json
import os
for words in json.load(open("a.json")), json.loads(open("a.json").read()), json.load(open("b.json")):
    print(words[0] is words[1])
"""
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_text(json.dumps(["a cat"] * 500_000))
    done = cli("run", "--leave", "a.json", sys.executable, "-c", script, cwd=tmp_path)
    assert done.stdout.split() == ["False", "False", "True"] and "nothing was served" not in done.stderr


def test_the_kernel_tries_a_cut_file_only_once(hooked, records):
    records.write_bytes(RECORDS.encode()[:-9])
    tries = []
    with hooked() as patch, open(records) as file, pytest.raises(json.JSONDecodeError):
        patch.setattr(_kernel.backend, "load_json", lambda *_: tries.append(1) or ())
        json.load(file)
    assert len(tries) == 1


def test_without_a_compiler_python_loads(hooked, records):
    with hooked() as patch, loading.of_every_text():
        patch.setattr(_kernel, "backend", plain)
        assert repr(loading.load(records)) == repr(json.JSONDecoder().decode(RECORDS))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_signal_interrupts_it(hooked, records, error):
    def interrupt(*_):
        if os.lseek(file.fileno(), 0, os.SEEK_CUR) > 1 << 20:  # in the kernel, and not on the way there
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise error

    records.write_text("[" + "[1.5], " * 2_000_000 + "0]")
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with hooked(), open(records, "rb") as file:
            with pytest.raises(error):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.005, 0.005)
                json.load(file)
            assert file.tell() < records.stat().st_size
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert gc.isenabled()


def test_the_collector_rests_and_is_left_as_it_was(hooked, records):
    records.write_text(str([[]] * 100_000))
    gc.unfreeze()
    with hooked():
        before = sum(each["collections"] for each in gc.get_stats())
        loaded = loading.load(records)
        assert sum(each["collections"] for each in gc.get_stats()) < before + 5 and gc.is_tracked(loaded[0])
        gc.disable()
        gc.freeze()
        try:
            loading.load(records)
            assert not gc.isenabled() and gc.get_freeze_count() > 100_000
        finally:
            gc.unfreeze()
            gc.enable()


def test_earlier_loads_that_a_cycle_holds_are_freed(hooked, records):
    class Holder:
        def __init__(self):
            self.content, self.itself = loading.load(records), self

    with hooked() as patch:
        patch.setattr(heap, "size", lambda pid=None: 20 * len(RECORDS))
        holders = [weakref.ref(Holder()) for _ in range(8)]
    assert not any(each() for each in holders[:4])


def test_it_needs_no_working_directory_and_imports_no_numpy(tmp_path):
    """A script may set OMP_NUM_THREADS after its load."""
    (tmp_path / "gone").mkdir()
    script = """
import json, os, sys
os.rmdir(os.getcwd())
words = json.loads(json.dumps(["ab"] * 10**6))
print(words[0] is words[1], "numpy" in sys.modules)
"""
    assert cli("run", sys.executable, "-c", script, cwd=tmp_path / "gone").stdout == "True False\n"


@contextmanager
def traced():
    memory = SimpleNamespace()
    tracemalloc.start()
    try:
        yield memory
        memory.now, memory.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_the_text_is_never_held_and_nothing_stays(hooked, records):
    valid = json.dumps([{"text": "x" * 5000, "id": n + 0.5} for n in range(1000)])
    with hooked():
        loading.load(records)
        records.write_text(valid)
        with traced() as memory:
            loading.load(records)
        assert memory.peak < len(valid) / 8
        texts = [valid, valid[:-9]] * 3
        with traced() as memory:
            for text in texts:
                _kernel.backend.load_json([text], json.JSONDecoder().scan_once, False)
        assert memory.now < 50_000  # Python keeps some dicts and floats for reuse


def test_lines_share_values_while_a_builder_runs_and_the_table_is_bounded():
    with loading.of_every_text():
        first, second = map(json.loads, ['{"name": "a cat"}\n'] * 2)
        with traced() as memory:
            for number in range(3000):
                json.loads(f'"{number:10000}"')
    assert is_shared([first, second]) and next(iter(first)) is next(iter(second)) and memory.peak < 9 << 20
    assert not is_shared(json.loads(RECORDS))


def test_the_table_is_emptied_when_memory_is_given_back():
    with loading.of_every_text():
        name = json.loads('"a cat"')
        before = sys.getrefcount(name)
        heap.trim()
        assert sys.getrefcount(name) == before - 1


def test_a_texts_pickle_does_not_depend_on_what_was_loaded_before():
    """Or else ranks would move equal data to different files."""
    text = json.dumps([f"word {n % 40_000}" for n in range(80_000)])
    with loading.of_every_text():
        first = pickle.dumps(json.loads(text))
        json.loads(json.dumps([f"word {n}" for n in range(0, 100_000, 3)]))
        assert pickle.dumps(json.loads(text)) == first


def test_a_large_load_is_not_disturbed_by_one_in_another_thread():
    def pieces():
        yield '[{"name": "a cat"},'
        assert len(json.loads(json.dumps(list(range(500_000))))) == 500_000
        loading.forget()
        yield '{"name": "a cat"}]'

    with loading.of_every_text():
        assert is_shared(_kernel.backend.load_json(pieces(), json.JSONDecoder().scan_once, False)[0])


def reads(file, parse=json.load):
    return parse(file), library_function(file)


library_function = json.load


def test_json_load_stays_the_function_that_it_was(hooked):
    before = fingerprint(reads), pickle.dumps(json.load), json.load
    with hooked():
        assert (fingerprint(reads), pickle.dumps(json.load), json.load) == before and before[0]


SCRIPT = """
import sys
from json import load
import lightcoco

def build():
    print("built")
    with open("train.json") as file:
        return load(file)["annotations"][:2]

first, second = lightcoco.share(build, cache=True)() if sys.argv[1:] else build()
print(first["tag"], first["tag"] is second["tag"])
"""


def test_under_run_and_a_kept_result_still_depends_on_the_file(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)

    def run(*arguments):
        return cli("run", *arguments, cwd=tmp_path).stdout

    write(tmp_path / "train.json", many(12_000, "old"))
    assert run("train.py") == "built\nold True\n"
    assert run("--leave", "train.json", "train.py") == "built\nold False\n"
    assert [run("train.py", "kept").split()[0] for _ in range(2)] == ["built", "old"]
    write(tmp_path / "train.json", many(12_000, "new"))
    assert run("train.py", "kept").startswith("built\nnew")
