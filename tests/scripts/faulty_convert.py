"""faulty_convert.py FILE FAULT [N]: convert in small pieces under a fault, then print a digest of the records.

kill N     SIGKILL just before the Nth change to the file system
blind N    locks exclude none of N processes, as with NFS's local_lock across nodes
refused N  locks are unsupported, as with Lustre's noflock
full N     no file may grow past N bytes
pause.EXT  with two workers, stop when the first file with that suffix is opened, until SIGCONT
"""

import errno
import fcntl
import glob
import hashlib
import itertools
import logging
import os
import resource
import signal
import sys
import time
from pathlib import Path

from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.file import Source
from lightcoco._places.lookup import ensure_store
from lightcoco._store.orders import texts_in_file_order

path, fault, number = sys.argv[1], sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 0
changes = itertools.count(1)


def kill_before_change(event, arguments):
    writes = event == "open" and arguments[2] & os.O_CREAT
    if (writes or event in ("os.rename", "os.mkdir", "os.remove", "os.rmdir")) and next(changes) == number:
        os.kill(os.getpid(), signal.SIGKILL)


def unsupported(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")


def scan_when_all_have_begun(source, job, scan=Source.scan):
    """Without this, a quick process could publish before a slow one has looked for a store."""
    Path(f"{path}.begun-{os.getpid()}").touch()
    while len(glob.glob(f"{path}.begun-*")) < number:
        time.sleep(0.05)
    return scan(source, job)


def pause_once(event, arguments):
    if event == "open" and str(arguments[0]).endswith(fault[len("pause") :]) and next(changes) == 1:
        print("paused", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)


if fault.startswith("pause"):
    sys.addaudithook(pause_once)
elif fault == "kill":
    sys.dont_write_bytecode = True
    sys.addaudithook(kill_before_change)
elif fault in ("blind", "refused"):
    fcntl.flock = unsupported if fault == "refused" else lambda *arguments: None
    Source.scan = scan_when_all_have_begun
elif fault == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (number, number))

logging.basicConfig()
print("ready", flush=True)
sys.stdin.read()
size = max(os.path.getsize(path) // 4, 1)
options = ConvertOptions(sizes=Sizes(size, 2 * size, 2 * size), workers=2 if fault.startswith("pause") else None)
store, converted = ensure_store(Source(path), None, options)
texts = [text for piece in texts_in_file_order(store, "annotations") for text in piece]
print(converted, hashlib.sha256(b"".join(texts)).hexdigest())
