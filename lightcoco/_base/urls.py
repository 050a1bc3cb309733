"""Telling URLs from paths, and showing them without their secrets. Never give one to `Path`, which drops a slash."""

from __future__ import annotations

import logging
import os
import re
from urllib.parse import unquote

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_FILE_SCHEME = re.compile(r"file://(localhost(?=/))?", re.IGNORECASE)
# A password may hold / or ?, and a path may hold @. What follows the first colon is a password unless it is a port.
_LOGIN = r"(?:[^/?\s:@\[]*:(?!:|\d+(?:[/?#\s]|$))[^@\s]*@)?(?:[^/?\s]*@)?"
_QUERY = r"(?:\?|#(?=[^/\s]*=))"  # or a fragment with values. Any other # may be part of an object's name
# Where a password may not end at the first delimiter, or holds what parsers trip over and then quote.
_UNSAFE = re.compile(
    r"""\w\w:/+(?:
        (?!\[)[^/?#]*:[^/?#]*[/?#].*@         # a colon before the path, and an @ after its start
      | [^/?#]+/[^/:?#]*:[^/:?#]+@              # a user's name with a slash
      | [^/?#]*(?:::|[^!-~]|[][\\])[^/?#]*@  # a login with ::, a space, a bracket or what is not ASCII
    )""",
    re.VERBOSE | re.DOTALL,
)
_URL_IN_TEXT = re.compile(rf"([A-Za-z0-9]{{2}}:/+){_LOGIN}((?:(?!{_QUERY})\S)*)(?:{_QUERY}\S*?(?=[:,.')]*(?:\s|$)))?")


def is_url(name: object) -> bool:
    return isinstance(name, str) and _SCHEME.match(name) is not None


def without_file_scheme(name: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """A `file://` URL as the path that it is. Any other name stays."""
    match = _FILE_SCHEME.match(name) if isinstance(name, str) else None
    return unquote(os.fspath(name)[match.end() :]) if match else name


def refuse_mangled(name: str | os.PathLike[str], error: type[Exception]) -> None:
    """Refuse what is given as a path but is none: a list, or a URL that has lost a slash and may hold a password."""
    if isinstance(name, (list, tuple)):
        raise error("this takes one file, not a list. Join several with convert(..., combine=True).")
    match = re.match(r"(\w\w+:)/[^/]", os.fspath(name))
    if not os.path.exists(name):
        refuse_unsafe(name, error)
    if match and not os.path.exists(match[1]):
        raise error(f"{without_secrets(name)}: this looks like a URL that `Path` has mangled. Pass it as a str.")


def is_unsafe(name: object) -> bool:
    return _UNSAFE.search(str(name)) is not None


def refuse_unsafe(name: object, error: type[Exception]) -> None:
    if is_unsafe(name):
        raise error(
            "a URL is not shown here, since it is unclear where its password ends. Percent-encode its user and "
            "password, as urllib.parse.quote(password, safe='') does, and write any other @ as %40."
        )


def without_secrets(name: object) -> str:
    """A path as it is, or a URL without its user, password and query."""
    if unsafe := _UNSAFE.search(str(name)):
        return f"{str(name)[: unsafe.start() + 3]}//..."
    if is_url(name):  # its end is known, so the query may hold spaces
        name = re.split(_QUERY, re.sub(f"://{_LOGIN}", "://", str(name), count=1))[0]
    return scrubbed(str(name))


def scrubbed(text: str) -> str:
    """A message, without the secrets of the URLs in it."""
    return _URL_IN_TEXT.sub(r"\1\2", text)


def scrub_log(name: str) -> None:
    logging.getLogger(name).addFilter(_scrub_record)


def _scrub_record(record: logging.LogRecord) -> bool:
    if (text := scrubbed(record.getMessage())) != record.getMessage():
        record.msg, record.args = text, ()
    if record.exc_info and scrubbed(str(record.exc_info[1])) != str(record.exc_info[1]):
        record.exc_info = None
    return True
