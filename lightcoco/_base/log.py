"""What lightcoco tells the user. A line may hold names from their files, so control characters are escaped."""

from __future__ import annotations

import hashlib
import logging
import os

from lightcoco._base.errors import printable
from lightcoco._base.urls import scrub_log

MIB = 1 << 20

logger = logging.getLogger("lightcoco")
scrub_log("lightcoco")
job_folder: str | None = None  # under `lightcoco run`, where the job's processes mark what they have said
_said: set[str] = set()


def say(text: str, level: int = logging.INFO, **details: object) -> None:
    """`details` become attributes of the log record."""
    logger.log(level, "lightcoco: %s", printable(text), extra=details)


def warn(text: str, **details: object) -> None:
    say(text, logging.WARNING, **details)


def once(text: str, level: int = logging.WARNING, folder: str | os.PathLike[str] | None = None) -> None:
    if is_first_to_say(text, folder):
        say(text, level)


def is_first_to_say(subject: str, folder: str | os.PathLike[str] | None = None) -> bool:
    """True for one call in this process, and in all that give the same folder, which by default is the job's."""
    if subject in _said:
        return False
    _said.add(subject)
    try:
        if folder := folder or job_folder:
            open(os.path.join(folder, f"said-{file_name(subject)}"), "x").close()
    except OSError as error:  # on another node, the job's folder is missing
        return not isinstance(error, FileExistsError)
    return True


def file_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def size_text(size: float, unit: str = "MiB") -> str:
    """Memory is given in MiB, and files in MB. A small size gets a decimal place, or is given in kB."""
    unit = "kB" if unit == "MB" and size < 100_000 else unit
    number = size / {"kB": 1e3, "MB": 1e6, "MiB": MIB}[unit]
    return f"{number:,.{0 if unit == 'MiB' and number >= 10 else 1}f} {unit}"
