"""No command loses a file: what is refused, what a failure leaves, and what a replaced file keeps."""

import errno
import os
import resource
import shutil
import signal
import stat
import time
import zipfile

import pytest
from helpers import assert_exports_equal, cli, load, many, python, write

import lightcoco
from lightcoco import LightCocoDataset, LightCocoError
from lightcoco._base import scratch

OLD, NEW = many(9, "a"), many(9, "b")


@pytest.mark.parametrize("history", ["beside", "named", "renamed together"])
def test_export_keeps_an_edit_of_the_source(tmp_path, history):
    path = write(tmp_path / "x.json", OLD)
    store = lightcoco.convert(path, tmp_path / "other" if history == "named" else None)
    if history == "renamed together":
        path, store = path.rename(tmp_path / "y.json"), store.rename(tmp_path / "y.lightcoco")
    with pytest.raises(LightCocoError, match="would be lost"):
        lightcoco.export(store, write(path, NEW))
    assert load(path) == NEW


def test_export_restores_a_source_that_is_unchanged_or_gone(tmp_path):
    store = lightcoco.convert(path := write(tmp_path / "x.json", OLD, indent=1))
    lightcoco.export(store, path)
    lightcoco.export(store, path)
    path.unlink()
    lightcoco.export(store, path)
    assert load(path) == OLD


def test_no_output_replaces_an_archive_or_a_part(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(write(tmp_path / "p1.json", OLD), "a.json")
    with pytest.raises(LightCocoError, match="would be lost"):
        lightcoco.export(lightcoco.convert(f"{tmp_path}/all.zip::a.json"), tmp_path / "all.zip")
    parts = [tmp_path / "p1.json", write(tmp_path / "p2.json", {"images": [{"id": 50}]})]
    store = lightcoco.convert(parts, tmp_path / "both", combine=True)
    for command in (lightcoco.export, lambda *names: lightcoco.subset(*names, sample=1)):
        with pytest.raises(LightCocoError, match="Choose another output"):
            command(store, parts[1])


@pytest.mark.parametrize("suffix", [".json", ".lightcoco"])
def test_a_split_that_fails_replaces_no_output(tmp_path, suffix):
    source, parts = write(tmp_path / "all.json", many(900)), [tmp_path / f"{name}{suffix}" for name in ("val", "train")]
    lightcoco.split(source, dict(zip(parts, (0.1, 0.9))))
    before = [list(LightCocoDataset(part)) for part in parts]
    stderr = cli(
        *("split", source, f"{parts[0]}=0.1", f"{parts[1]}=0.9", "--seed", 1),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)),
        status=1,
    ).stderr
    assert f"{parts[1]}: cannot write it: File too large. Make room" in stderr
    assert [list(LightCocoDataset(part)) for part in parts] == before
    assert not list(tmp_path.rglob(".staging-*"))


def test_a_full_disk_is_named_and_is_still_an_oserror(tmp_path):
    with pytest.raises(OSError, match="/dev/full: cannot write it: No space left") as caught:
        lightcoco.export(write(tmp_path / "a.json", OLD), "/dev/full")
    assert caught.value.errno == errno.ENOSPC and isinstance(caught.value, LightCocoError)


@pytest.mark.parametrize("command", [lightcoco.export, lambda path, output: lightcoco.merge([path], output)])
def test_a_replaced_output_keeps_its_mode_and_its_link(tmp_path, command):
    (real := write(tmp_path / "real.json", [])).chmod(0o600)
    (link := tmp_path / "link.json").symlink_to(real)
    command(write(tmp_path / "a.json", OLD), link)
    assert link.is_symlink() and load(real) == OLD and stat.S_IMODE(real.stat().st_mode) == 0o600


@pytest.mark.parametrize("output", ["b.json", "b.lightcoco"])
def test_the_next_run_clears_what_a_killed_one_left(tmp_path, output):
    lightcoco.convert(source := write(tmp_path / "a.json", OLD))
    script = (
        "import lightcoco, os, sys\n"
        "sys.addaudithook(lambda event, a: event == 'os.rename' and os.kill(os.getpid(), 9))\n"
        f"lightcoco.merge(['a.json'], {output!r})"
    )
    python("-B", "-c", script, cwd=tmp_path, status=-signal.SIGKILL)
    assert list(tmp_path.rglob(".staging-*"))
    lightcoco.merge([source], tmp_path / output)
    assert not list(tmp_path.rglob(".staging-*"))


def test_a_live_process_keeps_its_scratch_folder(tmp_path, monkeypatch):
    with scratch.scratch_in(tmp_path) as suspended:
        os.utime(suspended, (time.time() - 0.5,) * 2)
        monkeypatch.setattr(scratch, "_ABANDONED_SECONDS", 0.1)
        assert scratch.clear_abandoned(tmp_path) and suspended.exists()
    monkeypatch.undo()

    # In another container, under the same host name, with a process id that is free here.
    with monkeypatch.context() as container:
        container.setattr(os, "readlink", lambda path: "pid:[1]")
        container.setattr(os, "getpid", lambda: 2**22 + 1)
        (foreign := scratch._new_name(tmp_path)).mkdir()
    assert scratch.clear_abandoned(tmp_path) and foreign.exists()


def test_converting_again_leaves_equal_files_where_they_are(tmp_path):
    store = LightCocoDataset(path := write(tmp_path / "a.json", OLD), filter_empty=True).path
    # Open, so that a replacement cannot get the same inode.
    held = {file: os.open(file, os.O_RDONLY) for file in store.glob("g-*/**/*") if file.is_file()}
    lightcoco.convert(path, force=True)
    assert any("view-" in file.name for file in held)
    for file, descriptor in held.items():
        assert os.path.samestat(file.stat(), os.fstat(descriptor)), file
        os.close(descriptor)


def test_a_mount_without_folder_sync_links_or_a_size(tmp_path, monkeypatch):
    def refuse(code):
        raise OSError(code, os.strerror(code))

    usage = shutil.disk_usage(tmp_path)._replace(total=0, used=0, free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr(os, "fsync", lambda fd: stat.S_ISDIR(os.fstat(fd).st_mode) and refuse(errno.EINVAL))
    monkeypatch.setattr(os, "link", lambda *names: refuse(errno.EPERM))
    assert_exports_equal(lightcoco.convert(write(tmp_path / "a.json", OLD)), OLD)


def test_a_name_cannot_forge_a_line(tmp_path):
    content = {"images": [{"id": 1, "x\nannotations  99": 1}]}
    lines = cli("info", write(tmp_path / "a\nimages 99.json", content)).stdout.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["store", "source", "images", "annotations"]
    assert cli("info", tmp_path / "b\nc.json", status=1).stderr.count("\n") == 1
