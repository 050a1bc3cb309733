import csv
import fcntl
import json
import os
import pty
import random
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pytest
from helpers import cli, start
from PIL import Image

import lightcoco
from lightcoco._tools.watch.trends import Trend

# After each step the job waits for a sample, so it is seen at every one however late it starts.
JOB = """
import os, sys, time
kept, written = [], lambda: os.path.getsize(os.path.dirname(__file__) + "/rows.csv")
for n in range(int(sys.argv[1])):
    {step}
    before = written()
    while written() == before:
        time.sleep(0.001)
"""


def job(tmp_path, step, steps=50):
    (tmp_path / "job.py").write_text(JOB.format(step=step))
    return [sys.executable, str(tmp_path / "job.py"), str(steps)]


def watched(tmp_path, step, steps=50, **options):
    return lightcoco.watch(job(tmp_path, step, steps), interval=0.01, csv=tmp_path / "rows.csv", **options)


def rows_of(tmp_path):
    with open(tmp_path / "rows.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


STEPS = {
    "descriptors-climb": "kept.append(os.dup(1))",
    "memory-climbs": "kept.append(b'x' * (3 << 20))",
    "descriptors-near-limit": "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)); "
    "kept = kept or [os.dup(1) for _ in range(30)]",
    "sawtooth": "kept = [open(os.devnull) for _ in range(n % 4 * 10)], b'x' * (n % 4 << 22)",
}


def test_each_process_gets_its_own_warning_once(tmp_path, caplog):
    for name, step in STEPS.items():
        (tmp_path / f"{name}.py").write_text(JOB.format(step=step))
    # Several windows, as a pause of a job hides a climb from one.
    script = 'cd "$0"; for name in *.py; do "$1" "$PWD/$name" 150 & echo $! > "${name%.py}"; done; wait'
    report = lightcoco.watch(["sh", "-c", script, tmp_path, sys.executable], interval=0.01, csv=tmp_path / "rows.csv")
    pids = {name: int((tmp_path / name).read_text()) for name in STEPS}
    assert [row["pid"] for row in rows_of(tmp_path)].count(str(pids.pop("sawtooth"))) >= 75
    assert sorted((warning["kind"], warning["pid"]) for warning in report["warnings"]) == sorted(pids.items())
    assert all(warning["message"] in caplog.text for warning in report["warnings"])


def test_reading_a_mapped_file_is_no_leak(tmp_path):
    with open(tmp_path / "data", "wb") as file:
        file.write(bytes(128 << 20))
    mapping = f"mmap.mmap(os.open({str(tmp_path / 'data')!r}, 0), 0, prot=mmap.PROT_READ)"
    report = watched(tmp_path, f"import mmap; kept = kept or {mapping}; kept[: n << 21 : 4096]")
    assert report["peak"]["pss"] > 80 << 20
    assert report["warnings"] == []


@pytest.mark.parametrize(
    ("series", "climbs"),
    [
        (lambda t: t, True),
        (lambda t: t // 50, True),
        (lambda t: t // 4 + random.Random(t).randrange(40), True),
        (lambda t: 100 + random.Random(t).randrange(40), False),
        (lambda t: min(t, 12) * 50, False),
        (lambda t: 500 * (t > 300), False),
        (lambda t: t % 15 * 10, False),
    ],
    ids=["fast", "slow", "noisy", "noise", "start-up", "step", "sawtooth"],
)
def test_trend(series, climbs):
    trend = Trend()
    assert any(trend.add(series(t), t, 10) for t in range(2000)) == climbs


def test_timeline_has_descendants_and_keeps_names_as_text(tmp_path):
    command = job(tmp_path, "open('/proc/self/comm', 'wb', 0).write(b'=1+1\\x1b\\xff')", 12)
    shell = ["sh", "-c", '"$@"; exit 3', "sh", *command]
    report = lightcoco.watch(shell, interval=0.01, csv=tmp_path / "rows.csv", plot=tmp_path / "plot.png")
    assert (report["status"], report["peak"]["processes"]) == (3, 2)
    child = [row for row in rows_of(tmp_path) if int(row["parent"]) == report["pid"]]
    assert all(int(row["pss"]) > 0 for row in child)
    with Image.open(tmp_path / "plot.png") as picture:
        assert picture.size == (900, 600)
    assert "'=1+1\\x1b\\udcff" in [row["name"] for row in child]


def test_a_running_process(tmp_path):
    (tmp_path / "rows.csv").touch()
    with subprocess.Popen(job(tmp_path, "pass", 4)) as process:
        result = cli("watch", "--pid", process.pid, "--interval", 0.01, "--csv", tmp_path / "rows.csv", "--json")
    report = json.loads(result.stdout)
    assert (report["pid"], report["status"], report["peak"]["processes"]) == (process.pid, None, 1)
    assert "DESCRIPTORS" in result.stderr and "\x1b" not in result.stderr
    assert "no running process" in cli("watch", "--pid", process.pid, status=1).stderr


def test_ending_the_watcher_leaves_a_running_process_alone():
    with start("-m", "lightcoco", "watch", "--pid", os.getpid(), "--interval", 0.01, "--json") as watcher:
        watcher.stderr.readline()
        watcher.terminate()
        assert json.loads(watcher.communicate(timeout=30)[0])["pid"] == os.getpid()


def test_output_and_status_are_the_commands():
    assert cli("watch", "--", "sh", "-c", "echo hello --json; exit 7", status=7).stdout == "hello --json\n"
    cli("watch", "--", "sh", "-c", "kill -9 $$", status=137)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_are_passed_on(number):
    script = f"import signal, sys, time; signal.signal({number:d}, lambda *_: sys.exit(42)); print(); time.sleep(60)"
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}
    with start("-m", "lightcoco", "watch", "--", sys.executable, "-uc", script, **options) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 42


def test_the_table_gives_the_terminal_back(tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    arguments = ["watch", "--interval", 0.01, "--csv", tmp_path / "rows.csv", "--", *job(tmp_path, "pass", 5)]
    screen = b""
    with start("-m", "lightcoco", *arguments, stderr=theirs, env={"TERM": "xterm"}), suppress(OSError):
        os.close(theirs)
        while piece := os.read(ours, 4096):
            screen += piece
    os.close(ours)
    assert screen.count(b"PSS MiB") > 1
    assert screen.index(b"\x1b[1;20r") < screen.rindex(b"PSS MiB") < screen.rindex(b"\x1b[r")


def test_refusals_come_before_the_job(tmp_path):
    command = ["touch", str(tmp_path / "ran")]
    for message, target, options in [
        ("as a list", "true", {}),
        ("cannot run", [str(tmp_path / "absent")], {}),
        ("above 0", command, {"interval": 0}),
        ("End the name in", command, {"plot": tmp_path / "plot"}),
        ("names this file too", command, {"csv": tmp_path / "ran"}),
    ]:
        with pytest.raises(lightcoco.LightCocoError, match=message):
            lightcoco.watch(target, **options)
    assert not (tmp_path / "ran").exists()
