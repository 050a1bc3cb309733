"""Outputs that are URLs: a function writes local copies, which are uploaded once it has succeeded."""

from __future__ import annotations

import inspect
import os
from contextlib import ExitStack
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, Callable, Mapping, TypeVar, cast

from lightcoco._base.errors import LightCocoError
from lightcoco._base.paths import DOWNLOADS, make_cache
from lightcoco._base.progress import progress
from lightcoco._base.scratch import scratch_in
from lightcoco._base.urls import is_url, without_file_scheme
from lightcoco._places.copies import upload_store
from lightcoco._places.remote import Remote
from lightcoco._store.reader import Store

Function = TypeVar("Function", bound=Callable[..., Any])

_running: ContextVar[_Outbox] = ContextVar("outbox")


def destination(output: Path) -> str | None:
    """The URL that a local copy will be uploaded to."""
    outbox = _running.get(None)
    remote = outbox.folders.get(output.parent) if outbox else None
    return (remote / output.name).name if remote else None


def uploads(parameter: str) -> Callable[[Function], Function]:
    """Let a parameter, which is an output or a mapping whose keys are outputs, take URLs."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            bound = inspect.signature(function).bind(*arguments, **keywords)
            with _Outbox() as outbox:
                if isinstance(argument := bound.arguments.get(parameter), Mapping):
                    bound.arguments[parameter] = {outbox.local_copy(name): value for name, value in argument.items()}
                    if len(bound.arguments[parameter]) < len(argument):
                        raise LightCocoError("an output is named twice. Give each its own name.")
                elif argument is not None:
                    bound.arguments[parameter] = outbox.local_copy(argument)
                try:
                    report = function(*bound.args, **bound.kwargs)
                except LightCocoError as error:
                    error.args = tuple(map(outbox.with_urls, error.args))
                    raise
                outbox.upload()
                return outbox.with_urls(report) if outbox.folders else report

        return cast(Function, call)

    return decorate


class _Outbox(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folders: dict[Path, Remote] = {}  # of local copies, with what each stands for

    def __enter__(self) -> _Outbox:
        self.callback(_running.reset, _running.set(self))
        return self

    def local_copy(self, output: Any) -> Any:
        if not is_url(output := without_file_scheme(output)):
            return output
        Remote(output, LightCocoError).require_writable()
        parent, _, name = output.rstrip("/").rpartition("/")
        if not is_url(parent):
            raise LightCocoError(f"{Remote(output).name}: name a file in this bucket.")
        remote = Remote(parent, LightCocoError)
        folder = next((path for path, each in self.folders.items() if each.identity == remote.identity), None)
        if folder is None:
            folder = self.enter_context(scratch_in(make_cache(DOWNLOADS)))
            self.folders[folder] = remote
        return folder / name

    def upload(self) -> None:
        for folder, parent in self.folders.items():
            for path in sorted(folder.iterdir()):
                remote = parent / path.name
                if path.is_dir():
                    upload_store(Store.open(path), remote)
                else:
                    with progress(f"Uploading {path.name}", os.path.getsize(path)) as advance:
                        remote.put(path, advance)

    def with_urls(self, value: Any) -> Any:
        """A report or a message, with each local copy called by its URL."""
        if isinstance(value, dict):
            return {key: self.with_urls(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.with_urls, value))
        for folder, remote in self.folders.items() if isinstance(value, str) else ():
            value = value.replace(str(folder), remote.name)
        return value
