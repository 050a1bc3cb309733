"""One object behind a URL. This is the only module that calls fsspec.

What only a URL needs is imported where it is used, since every conversion and every reader imports this module.
"""

from __future__ import annotations

import errno
import random
import re
import string
import threading
import time
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, TypeVar
from urllib.parse import quote, unquote

from lightcoco._base import log
from lightcoco._base.errors import LightCocoError, SourceError
from lightcoco._base.extras import require
from lightcoco._base.lazy import cached_property
from lightcoco._base.progress import Advance
from lightcoco._base.urls import refuse_unsafe, scrub_log, scrubbed, without_secrets

T = TypeVar("T")

# What S3, CloudFront, Google and Azure add to sign a URL. It changes with each signing, and the object does not.
_SIGNATURE = re.compile(
    r"(X-(Amz|Goog)-[\w-]+|Signature|Expires|Policy|Key-Pair-Id|AWSAccessKeyId|GoogleAccessId|sig|s[etpvr]|spr|sk(oid|tid|[tesv]))=",
    re.IGNORECASE,
)
_IS_SIGNED = re.compile(r"(^|&)(sig|[\w-]*Signature)=", re.IGNORECASE)
# The keys under which fsspec's file systems say which version of an object they hold.
_VERSION_KEYS = ("ETag", "etag", "Last-Modified", "LastModified", "generation", "blob_id", "mtime", "last_modified")
_SILENCE_SECONDS = 120
_ANSWER_SECONDS = 5
_PART_BYTES = 8 << 20
_RETRY_SECONDS = (1, 2, 4)  # the wait before each further attempt
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)

# In a forked child fsspec drops its file systems, which would then close the parent's connections.
_kept_alive: dict[int, Any] = {}


class Version(NamedTuple):
    size: int | None
    marks: str  # they change whenever the content does; empty if the server gives none that can be trusted


class Remote:
    def __init__(self, url: str, error: type[LightCocoError] = SourceError) -> None:
        refuse_unsafe(url, error)
        self._error, self.name = error, without_secrets(url)
        self.is_http = url.startswith(("http://", "https://"))
        self._url = re.sub("#[^@]*$", "", url) if self.is_http else url  # a fragment is not for the server
        base, _, self._query = self._url.partition("?") if self.is_http else (url, "", "")
        self._base = base.rstrip("/")
        file_name = self.name.rstrip("/").rpartition("/")[2]
        self.file_name = unquote(file_name) if self.is_http else file_name

    def __str__(self) -> str:
        return self.name.rstrip("/")

    def __truediv__(self, name: str) -> Remote:
        return Remote(f"{self._base}/{name}" + f"?{self._query}" * bool(self._query), self._error)

    @property
    def identity(self) -> str:
        """Equal for URLs of one object. It may hold secrets, so only its digest is ever written."""
        is_signed = _IS_SIGNED.search(self._query)
        return "&".join([self._base, *(p for p in self._query.split("&") if not (is_signed and _SIGNATURE.match(p)))])

    def version(self) -> Version:
        details = self._retried("read", lambda system, path: system.info(path))
        if details["type"] == "directory":
            raise self._error(f"{self.name}: this is a folder. If it is a store, end the URL in a slash.")
        marks = [str(details[key]) for key in _VERSION_KEYS if details.get(key)]
        return Version(details.get("size"), " ".join(marks) if _has_settled(details.get("Last-Modified")) else "")

    def answers(self) -> bool:
        """Whether the object is there. This machine may be offline, so it asks once, briefly if fsspec can."""
        with suppress(LightCocoError), self._calling("read") as (system, path):
            system.info(path, **({"timeout": _ANSWER_SECONDS} if system.async_impl else {}))
            return True
        return False

    def get(self, target: Path, advance: Advance) -> None:
        def download(system: Any, path: str) -> None:
            system.get_file(path, str(target), callback=_callback(advance), **_in_parts(system, 0))

        self._retried("download", download)

    def put(self, file: Path, advance: Advance) -> None:
        with self._calling("write") as (system, path):
            # Object stores have no folders, and there `makedirs` would create a mistyped bucket.
            if not system.async_impl:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            system.put_file(str(file), path, callback=_callback(advance), **_in_parts(system, file.stat().st_size))

    def files(self) -> list[str]:
        """The paths of all files below this folder, relative to it. An object itself is the one empty path."""
        with self._calling("list") as (system, path):
            return [file[len(path.rstrip("/")) :].lstrip("/") for file in system.find(path)]

    def matches(self) -> list[str]:
        """The URLs of the files that this glob matches."""
        with self._calling("list") as (system, path):
            found = system.glob(path, detail=True)
            start = self._url[: self._url.rindex(path)]
        return sorted(start + name for name in found if found[name]["type"] == "file")

    def remove(self) -> None:
        with self._calling("remove") as (system, path):
            system.rm(path, recursive=True)

    def require_writable(self) -> None:
        if self.is_http:
            raise self._error(f"{self.name}: HTTP is read-only here. Write to a disk, or to a URL such as s3://.")

    @cached_property
    def _location(self) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        if not self.is_http:
            return url_to_fs(self._url)
        from aiohttp import ClientTimeout
        from fsspec.config import apply_config
        from fsspec.implementations.http import HTTPFileSystem

        scrub_log("fsspec.http")  # it logs each URL that it asks for
        # By default aiohttp gives a whole download five minutes, and quotes a signed URL anew.
        patience = ClientTimeout(sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
        session = {**_session_defaults(), **apply_config(HTTPFileSystem, {}).get("client_kwargs", {})}
        return url_to_fs(self._url, timeout=patience, encoded="%" in self._url, client_kwargs=session)

    def _retried(self, verb: str, call: Callable[[Any, str], T]) -> T:
        """Only HTTP is retried here: the clients of the clouds do it themselves."""
        with self._calling(verb) as location:
            for seconds in _RETRY_SECONDS if self.is_http else ():
                try:
                    return call(*location)
                except Exception as error:
                    if not (_is_transient(error) or _is_transient(error.__cause__)):
                        raise
                    log.warn(f"{self.name}: {_reason(error)}. Trying again in {seconds} s.")
                time.sleep(seconds)
            return call(*location)

    @contextmanager
    def _calling(self, verb: str) -> Iterator[tuple[Any, str]]:
        require("fsspec", "remote")
        draws = random.getstate()
        try:
            system = self._location[0]
            _kept_alive[id(system)] = system
            system.invalidate_cache()  # a remembered listing would hide a change
            yield self._location
        except Exception as error:  # each file system has exceptions of its own
            advice = "Check the URL, the network and the credentials that fsspec is given."
            if isinstance(error, ImportError):
                advice = "Install the package that fsspec needs for such URLs."
            elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                advice = "Make room, or set LIGHTCOCO_CACHE to another folder."
            raise self._error(f"{self.name}: cannot {verb} it ({_reason(error)}). {advice}") from None
        finally:
            # botocore draws its delays from the generator that a training run has seeded. From another thread, putting
            # the state back would repeat the draws that the main one has made meanwhile.
            if not self.is_http and threading.current_thread() is threading.main_thread():
                random.setstate(draws)


@lru_cache(maxsize=None)  # fsspec reuses a session only for equal arguments
def _session_defaults() -> dict[str, Any]:
    """Arguments for aiohttp's ClientSession, with which it treats proxies and redirects as curl does."""
    from aiohttp import ClientRequest
    from yarl import URL

    class Request(ClientRequest):
        def __init__(self, method: str, url: URL, **options: Any) -> None:
            """Quote only what a URL may not hold, such as a space in the target of a redirect."""
            quoted = quote(str(url), safe=string.punctuation, errors="surrogateescape")
            super().__init__(method, URL(quoted, encoded=True), **options)

    async def refuse_empty_head(response: Any) -> None:
        """Some servers describe their empty reply to HEAD, and not the object. fsspec then asks with GET."""
        if response.method == "HEAD" and response.content_length == 0:
            raise ValueError("the reply to HEAD has no size")

    return {
        "trust_env": True,  # http_proxy, https_proxy and no_proxy
        "requote_redirect_url": False,  # decoding %2F would break a signature
        "request_class": Request,
        "raise_for_status": refuse_empty_head,
    }


def _is_transient(error: BaseException | None) -> bool:
    import asyncio

    from aiohttp import ClientConnectionError, ClientPayloadError, ClientResponseError, ClientSSLError

    if isinstance(error, ClientResponseError):
        return error.status in _TRANSIENT_STATUSES
    is_broken_off = isinstance(error, (ClientConnectionError, ClientPayloadError, asyncio.TimeoutError))
    return is_broken_off and not isinstance(error, ClientSSLError)


def _reason(error: BaseException) -> str:
    cause = error.__cause__ or error  # fsspec turns any failed request into FileNotFoundError
    return scrubbed(f"{type(cause).__name__}: {cause}")


def _in_parts(system: Any, size: int) -> dict[str, int]:
    """s3fs holds ten parts at once, of 50 MiB by default. An upload may have 10,000 parts."""
    return {"chunksize": max(_PART_BYTES, size // 9000)} if "s3" in system.protocol else {}


def _callback(advance: Advance) -> Any:
    from fsspec.callbacks import Callback

    callback = Callback()
    callback.relative_update = advance
    return callback


def _has_settled(http_date: str | None) -> bool:
    """HTTP's dates, and many servers' ETags, count whole seconds. A second write in that second would not show."""
    from email.utils import parsedate_to_datetime

    try:
        return abs(time.time() - parsedate_to_datetime(http_date or "").timestamp()) > 2
    except (TypeError, ValueError):
        return True
