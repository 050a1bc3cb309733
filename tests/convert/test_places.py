"""zstd sources, pipes, stores on the node's own disk, and `lightcoco cache`."""

import gc
import json
import os
import subprocess
import time

import pyarrow as pa
import pytest
from helpers import document, image, joined, load, many, start, write

import lightcoco
from lightcoco import LightCocoError, SourceError
from lightcoco._cli import main
from lightcoco._places import lookup
from lightcoco._places.opening import open_store
from lightcoco._store.manifest import read_manifest

HOLD = "import sys, lightcoco._places.opening as o; s = o.open_store(sys.argv[1]); print(flush=True); input()"


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def records(name):
    return list(lightcoco.LightCocoDataset(name, format="coco"))


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        gc.collect()  # so that this process maps nothing
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return run


def listed(run):
    return {entry["source"] or entry["kind"]: entry for entry in json.loads(run("cache", "--json"))}


def test_zstd_sources(tmp_path):
    text, source = json.dumps(many(500)).encode(), tmp_path / "a.json.zst"
    skipped = b"\x50\x2a\x4d\x18\x04\x00\x00\x00size"
    for data in (zstd(text), skipped + zstd(text[:999]) + zstd(text[999:]), zstd(text.decode().encode("utf-16"))):
        source.write_bytes(data)
        assert lightcoco.convert(source) == tmp_path / "a.lightcoco"
        assert records(source) == joined(many(500))
    # In the first, all that is missing is white space: only the decompressor can tell.
    for data in (zstd(text) + zstd(b" " * 99)[:-3], zstd(text)[:200], zstd(text)[:4] + b"nonsense"):
        source.write_bytes(data)
        with pytest.raises(SourceError, match=r"a\.json\.zst: not readable"):
            lightcoco.convert(source)
    (tmp_path / "parts").mkdir()
    for number in range(2):
        (tmp_path / f"parts/{number}.json.zst").write_bytes(zstd(json.dumps(document([image(number)], [])).encode()))
    assert [record["id"] for record in records(lightcoco.convert(tmp_path / "parts", combine=True))] == [0, 1]


def test_pipes(tmp_path, private_cache, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "-").write_text("mine")

    def piped(data, *arguments):
        process = start("-m", "lightcoco", *arguments, stdin=subprocess.PIPE, text=False)
        output, errors = process.communicate(data)
        assert process.returncode == 0, errors
        return output

    text = json.dumps(many(5)).encode()
    piped(zstd(text), "convert", "-", "-o", "a.lightcoco")
    assert read_manifest(tmp_path / "a.lightcoco").source.path == "standard input"
    assert not [path for path in private_cache.rglob("*") if path.is_file()]
    assert json.loads(run("export", "a.lightcoco", "-o", "-")) == many(5)
    assert json.loads(piped(text, "subset", "-", "--id", "3", "-o", "-"))["images"] == [image(3)]
    assert json.loads(piped(b"1\n", "subset", "a.lightcoco", "--ids-from", "-", "-o", "-"))["images"] == [image(1)]
    assert "with -o" in run("convert", "-", status=1)
    assert "is a folder" in run("convert", "a.json", "-o", "-", status=1)
    assert "Name a file" in run("merge", "a.lightcoco", "-o", "-", status=1)
    assert sorted(os.listdir()) == ["-", "a.lightcoco"] and (tmp_path / "-").read_text() == "mine"
    run("export", "a.lightcoco", "-o", "./-")
    assert load("-") == many(5) and records("./-") == joined(many(5))


def test_stores_in_the_cache(tmp_path, private_cache, monkeypatch):
    shared = lightcoco.convert(write(tmp_path / "shared.json", many(5)))
    fresh = write(tmp_path / "fresh.json", many(6))
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    assert private_cache in lightcoco.convert(fresh).parents and not (tmp_path / "fresh.lightcoco").exists()
    assert lightcoco.convert(fresh, tmp_path / "named.lightcoco") == tmp_path / "named.lightcoco"
    with monkeypatch.context() as patch:
        patch.setattr(lookup, "write_store", None)  # these are copied
        for name in (shared, tmp_path / "shared.json"):
            assert private_cache in open_store(name).path.parents
            assert records(name) == joined(many(5))
    lightcoco.convert(write(tmp_path / "shared.json", many(5, "b")), shared)
    assert records(shared) == joined(many(5, "b"))
    write(tmp_path / "shared.json", many(5, "c"))
    assert records(tmp_path / "shared.json") == joined(many(5, "c"))
    with pytest.raises(LightCocoError, match="later edit"):
        lightcoco.export(shared, tmp_path / "shared.json")
    fresh.unlink()
    assert records(fresh) == joined(many(6))
    monkeypatch.setenv("LIGHTCOCO_STORES", "cahce")
    with pytest.raises(LightCocoError, match="LIGHTCOCO_STORES"):
        records(shared)


def test_listing_and_pruning(tmp_path, private_cache, monkeypatch, run):
    monkeypatch.setenv("LIGHTCOCO_STORES", "cache")
    assert "0.0 kB" in run("cache")
    for mine in ("stores/mine.lightcoco", "downloads/holiday", "derived/notes"):
        (private_cache / mine).mkdir(parents=True)
    sources = [str(write(tmp_path / f"{name}.json", many(5))) for name in "abcde"]
    for days, source in zip((50, 40, 30, 20, 10), sources):
        os.utime(lightcoco.convert(source), (time.time() - days * 86400,) * 2)
    open_store(sources[1])
    assert list(listed(run)) == [sources[index] for index in (0, 2, 3, 4, 1)]
    with start("-c", HOLD, sources[0], stdin=subprocess.PIPE) as holder:
        holder.stdout.readline()
        held = listed(run)[sources[0]]
        os.utime(held["path"], (0, 0))
        assert held["in_use"] and f"in use            {sources[0]}" in run("cache")
        assert run("cache", "prune") == "Freed 0.0 kB\n"
        assert sources[2] in run("cache", "prune", "--older-than", "25d")
        run("cache", "prune", "--max-size", f"{3.5 * held['size']:.0f}B")
        assert list(listed(run)) == [sources[index] for index in (0, 4, 1)]
        run("cache", "prune", "--max-size", "0")
        assert list(listed(run)) == [sources[0]]
        holder.communicate("\n")
    run("cache", "prune", "--max-size", "0")
    assert sorted(path.name for path in private_cache.glob("*/*")) == ["holiday", "mine.lightcoco", "notes"]


def test_pruning_a_store(tmp_path, run):
    source = write(tmp_path / "a.json", many(5))
    old = open_store(source)
    store = lightcoco.convert(write(source, many(5, "b")))
    assert "still uses" in run("cache", "prune", store, status=1)
    assert len(list(store.glob("g-*"))) == 2
    del old
    assert "no previous" in run("cache", "prune", source)
    assert len(list(store.glob("g-*"))) == 1 and records(store) == joined(many(5, "b"))
    assert "not a store" in run("cache", "prune", tmp_path, status=1)


def test_pruning_what_share_left(tmp_path, run):
    script = tmp_path / "job.py"
    script.write_text(
        "import lightcoco\n"
        "def build(): return [{'n': n} for n in range(50000)]\n"
        "data = lightcoco.share(build, cache=True)()\n"
        "print(flush=True); input()\n"
    )
    with start(script, stdin=subprocess.PIPE) as job:
        assert job.stdout.readline(), job.stderr.read()
        assert listed(run)["share (job)"]["in_use"] and listed(run)["share (kept)"]["size"] > 50000
        run("cache", "prune", "--max-size", "0")  # the job has its own link to the kept result
        assert list(listed(run)) == ["share (job)"]
        job.kill()
    run("cache", "prune")
    assert not listed(run)
