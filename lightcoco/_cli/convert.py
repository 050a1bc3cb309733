"""`lightcoco convert`, `lightcoco export` and `lightcoco verify`."""

from __future__ import annotations

import gc
import os
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import lightcoco
from lightcoco._base.errors import LightCocoError, RecordError
from lightcoco._base.log import size_text
from lightcoco._base.memory import fit_address_limit
from lightcoco._base.paths import STANDARD_STREAM
from lightcoco._base.urls import is_url, without_secrets
from lightcoco._cli.command import Command, say, say_error

if TYPE_CHECKING:
    from lightcoco._places.lookup import Conversion
    from lightcoco._store.reader import Store


def add_commands(commands: Any) -> None:
    summary = "convert annotation files into stores"
    add = Command(commands, "convert", run_convert, summary, "lightcoco convert train_96voc.json")
    add.value("sources", "FILE", ".json, .gz, .zst or archive.zip::member.json; a path, a URL or -", nargs="+")
    add.value("-o --output", "STORE", "a path or URL; default: FILE with the suffix .lightcoco")
    add.number("--workers", "threads (default: the usable cores, at most 4)")
    add.value("--compression", None, "default: as the existing store, else packed", choices=("packed", "none", "zstd"))
    add.flag("--force", "convert even if the store is up to date")
    add.flag("--combine", "join files, folders or quoted globs into one store")
    add.value("--scheduler", "ADDRESS", "run on a Dask cluster that shares the file system")

    example = "lightcoco export train.lightcoco -o train.json"
    add = Command(commands, "export", run_export, "write a store back as JSON", example)
    add.value("store", "STORE")
    add.value("-o --output", "FILE", "a path, a URL, or - for standard output", required=True)

    summary = "check a store's files against their checksums"
    add = Command(commands, "verify", run_verify, summary, "lightcoco verify train.lightcoco")
    add.value("store", "STORE")


def _tune_process() -> None:
    """Savings that change the whole process, so only a command may make them. Together they are a third of a start."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or numpy starts threads that spin, and are never used
    fit_address_limit()
    gc.disable()  # imports make many objects, and no garbage
    try:
        import lightcoco._places.opening  # noqa: F401
        from lightcoco._convert.limits import reuse_freed_memory
    finally:
        gc.freeze()
        gc.enable()
    reuse_freed_memory()


def run_convert(sources: list[str], output: str | None, combine: bool, scheduler: str | None, **options: Any) -> int:
    _tune_process()
    from lightcoco._convert.job import ConvertOptions, dask_executor
    from lightcoco._places.opening import convert_named

    if output and len(sources) > 1 and not combine:
        raise LightCocoError("-o names one store. Convert one file at a time, or pass --combine to join them.")
    if STANDARD_STREAM in sources and (combine or not output):
        raise LightCocoError("standard input is converted alone, and has no name. Name its store with -o.")
    status = 0
    with ExitStack() as stack:
        settings = ConvertOptions(**options)
        if scheduler:
            executor, threads = stack.enter_context(dask_executor(scheduler))
            settings = settings._replace(executor=executor, workers=settings.workers or threads)
        for name in [sources] if combine else sources:
            started = time.monotonic()
            try:
                conversion = convert_named(name, output, combine, settings)
            except LightCocoError as error:  # one bad file does not hold up the others
                say_error(error)
                status = 1
            else:
                # Advise opening the source where that finds the store, since a change to it is then noticed.
                source = name if isinstance(name, str) and not output else None
                _summarise(conversion, time.monotonic() - started, source, output)
    return status


def _summarise(conversion: Conversion, seconds: float, source: str | None, output: str | None) -> None:
    store, manifest = conversion.store, conversion.store.manifest
    relative = os.path.relpath(store.path)
    path = str(store.path) if relative.startswith("..") else relative
    path = without_secrets(output) if is_url(output) else path
    say(f"Wrote {path} in {seconds:.1f} s" if conversion.converted else f"{path} is up to date; nothing to do")
    tables = f"{store.key_of('images')}, {store.annotations.count:,} annotations, {len(store.categories):,} categories"
    say(f"  {store.images.count:,} {'records' if store.is_items else tables}")
    say(f"  {size_text(manifest.source.size, 'MB')} source, {size_text(store.size, 'MB')} store")
    for finding in manifest.warnings:
        say(f"  warning: {finding}")
    name = source or (str(output) if is_url(output) else path)
    # Secrets are never printed, and the URL would not work without them.
    say(*_advice(store, repr(name) if name == without_secrets(name) else "the_same_url"))


def _advice(store: Store, name: str) -> list[str]:
    """How to read the store, or what will not. `name` is Python code."""
    from lightcoco._serve.records.detection import Detectron2Format, OneClassFormat, contiguous_ids

    if store.is_items or store.is_results:
        return [f"Next: dataset = lightcoco.LightCocoDataset({name})"]
    if not store.images.count:
        return ["It has no images, so LightCocoDataset will not read it. The tools will."]
    try:
        (format := (OneClassFormat if OneClassFormat.suits(store) else Detectron2Format)("", None)).check(store)
        format.images(store), contiguous_ids(store)  # both refuse ids that cannot be sorted
    except RecordError as error:
        reasons = [f"  {line.strip()}" for line in str(error)[len(f"{store.path}: ") :].split("\n  ")]
        return [
            "The default format will not read it:",
            *reasons,
            f'Next: dataset = lightcoco.LightCocoDataset({name}, format="coco")',
        ]
    return [f'Next: dataset = lightcoco.LightCocoDataset({name}, image_root="...", filter_empty=True)']


def run_export(store: str, output: str) -> None:
    lightcoco.export(store, output)
    # Not when the JSON itself goes to the terminal or a pipe.
    if is_url(output) or (output != STANDARD_STREAM and os.path.isfile(output)):
        say(f"Wrote {without_secrets(output)}")


def run_verify(store: str) -> None:
    lightcoco.verify(store)
    say(f"{without_secrets(store)}: every file matches its checksum")
