"""The one way to tell that a file is in use."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ENVIRONMENT

from lightcoco._base import holds


def is_unused(path):
    with holds.if_unused([path]) as answer:
        return answer


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_hold_keeps_no_descriptor_and_meets_the_locks_of_nfs(tmp_path):
    (path := tmp_path / "file").touch()
    descriptors = os.listdir("/proc/self/fd")
    first, second = holds.take(path), holds.take(path)
    assert os.listdir("/proc/self/fd") == descriptors
    with open(path, "r+b") as file:
        with pytest.raises(BlockingIOError):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # as any lock of a client arrives at the server
        first()
        assert not is_unused(path)
        second()
        assert is_unused(path)
        fcntl.lockf(file, fcntl.LOCK_SH)
        assert not is_unused(path)


def test_a_hold_lasts_on_the_file_system_of_a_container(tmp_path):
    for name in ("lower", "upper", "work", "root"):
        (tmp_path / name).mkdir()
    mount = "mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work root"
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", *mount.split()], cwd=tmp_path).returncode:
        pytest.skip("overlayfs cannot be mounted")
    code = """
from pathlib import Path
from lightcoco._base import holds
(path := Path("root/file")).touch()
for step in (lambda: None, holds.take(path)):
    step()
    with holds.if_unused([path]) as is_unused:
        print(is_unused)
"""
    command = ["unshare", "-rm", "sh", "-c", f'{mount} && exec "$0" -c "$1"', sys.executable, code]
    assert subprocess.check_output(command, cwd=tmp_path, env={**os.environ, **ENVIRONMENT}) == b"False\nTrue\n"


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("nfs4", "rw,local_lock=none", True),
        ("nfs", "rw,nolock,local_lock=all", False),
        ("lustre", "rw,flock", True),
        ("lustre", "rw,localflock", False),
        ("fuse.sshfs", "rw", False),
    ],
)
def test_which_mounts_show_other_hosts_holds(monkeypatch, kind, options, expected):
    table = [("/", "ext4", "rw"), ("/nas", "autofs", "rw"), ("/nas", kind, options)]
    mounts = [SimpleNamespace(mountpoint=point, fstype=fstype, opts=opts) for point, fstype, opts in table]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert holds.sees_all_hosts(Path("/nas/a")) == expected and holds.sees_all_hosts(Path("/nasty"))
