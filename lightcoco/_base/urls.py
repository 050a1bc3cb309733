"""Telling URLs from paths, and showing them without their secrets. Never give one to `Path`, which drops a slash."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from lightcoco._base.paths import PathLike

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_FILE_SCHEME = re.compile(r"file://(localhost(?=/))?", re.IGNORECASE)
_URL_IN_TEXT = re.compile(r"(?P<scheme>[A-Za-z0-9]{2}:/+)([^/?\s]*@)?(?P<rest>[^?\s]*)(\?\S*)?")


def is_url(name: object) -> bool:
    return isinstance(name, str) and _SCHEME.match(name) is not None


def without_file_scheme(name: PathLike) -> PathLike:
    """A `file://` URL as the path that it is. Any other name stays."""
    match = _FILE_SCHEME.match(name) if isinstance(name, str) else None
    return unquote(os.fspath(name)[match.end() :]) if match else name


def refuse_mangled(name: PathLike, error: type[Exception]) -> None:
    match = re.match(r"(\w\w+:)/[^/]", os.fspath(name))
    if match and not os.path.exists(match[1]):
        raise error(f"{without_secrets(name)}: this looks like a URL that `Path` has mangled. Pass it as a str.")


def without_secrets(text: object) -> str:
    """The text, with the user, password and query taken out of each URL in it."""
    if is_url(text):  # a whole URL may hold spaces
        text = str(text).partition("?")[0]
    return _URL_IN_TEXT.sub(r"\g<scheme>\g<rest>", str(text))
