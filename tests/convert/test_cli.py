"""`lightcoco convert` and `export` as a user sees them."""

import os
import pty
from contextlib import suppress

import pytest
from helpers import annotation, cli, document, image, load, many, python, start, write

import lightcoco
from lightcoco._cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A command in this process and in the test's folder."""

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def test_convert_then_again_then_export(tmp_path, run):
    write(tmp_path / "train_96voc.json", many(9))
    lines = run("convert", "train_96voc.json").out.splitlines()
    assert lines[0].startswith("Wrote train_96voc.lightcoco in ") and "9 images, 27 annotations" in lines[1]
    scope = {"lightcoco": lightcoco}
    exec(lines[-1][len("Next: ") :], scope)
    assert len(scope["dataset"]) == 9
    assert "is up to date; nothing to do" in run("convert", "train_96voc.json").out
    assert "Wrote" in run("convert", "train_96voc.json", "--force").out
    run("export", "train_96voc.lightcoco", "-o", "out.json")
    assert load(tmp_path / "out.json") == many(9)


def test_export_writes_through_pipes_and_links(tmp_path, run):
    store = lightcoco.convert(write(tmp_path / "a.json", many(2)))
    os.mkfifo(tmp_path / "pipe")
    with start("-m", "lightcoco", "export", store, "-o", tmp_path / "pipe"):
        assert load(tmp_path / "pipe") == many(2)
    (tmp_path / "link").symlink_to(tmp_path / "target.json")
    lightcoco.export(store, tmp_path / "link")
    assert load(tmp_path / "target.json") == many(2)
    for output in (".", "absent/out.json"):
        assert f"{output}: name a file" in run("export", store, "-o", output, status=1).err


def test_one_bad_file_among_several(tmp_path, run):
    (tmp_path / "bad.json").write_text('{"images": [')
    write(tmp_path / "good.json", many(2))
    result = run("convert", "bad.json", "good.json", status=1)
    assert result.err.startswith("lightcoco: error: bad.json: byte 12") and "Wrote good.lightcoco" in result.out
    assert sorted(os.listdir(tmp_path)) == ["bad.json", "good.json", "good.lightcoco"]
    assert "-o names one store" in run("convert", "bad.json", "good.json", "-o", "x", status=1).err


def test_text_from_a_file_stays_text_under_any_locale(tmp_path):
    path = write(tmp_path / "a\x1b[2J.json", document([image(1)], [annotation(1, "猫\x1b[31m")]))
    stdout = cli("convert", path, env={"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}).stdout
    assert "\x1b" not in stdout and r"\u732b\x1b[31m" in stdout


def test_progress_shows_only_on_a_terminal(tmp_path):
    path, (screen, terminal) = write(tmp_path / "a.json", many(9)), pty.openpty()
    assert cli("convert", path).stderr == ""
    python("-m", "lightcoco", "convert", path, "--force", stderr=terminal, env={"TQDM_NCOLS": "80", "TQDM_NROWS": "9"})
    os.close(terminal)
    with suppress(OSError), open(screen, "rb", buffering=0) as file:
        shown = file.read(4096)
    assert b"Converting 'a.json'" in shown


def test_ctrl_c(tmp_path):
    script = (
        "import os, signal, sys; from lightcoco._cli import main\n"
        "interrupt = lambda event, a: event == 'open' and str(a[0]).endswith('.run') and signal.raise_signal(2)\n"
        "sys.addaudithook(interrupt); sys.exit(main())"
    )
    result = python("-c", script, "convert", write(tmp_path / "a.json", many(9)), status=130)
    assert result.stderr == "lightcoco: interrupted\n" and os.listdir(tmp_path) == ["a.json"]


def test_no_framework_is_imported(tmp_path):
    # Empty packages of these names show an import also where the real ones are not installed.
    frameworks = {"torch", "torchvision", "detectron2", "mmdet", "pandas"}
    for name in frameworks:
        (tmp_path / f"{name}.py").touch()
    script = "import sys; from lightcoco._cli import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = python("-c", script, "convert", write(tmp_path / "a.json", many(2)), cwd=tmp_path).stdout.split()
    assert "pyarrow" in modules and not frameworks & set(modules)
