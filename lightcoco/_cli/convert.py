"""`lightcoco convert`, `lightcoco export` and `lightcoco verify`."""

from __future__ import annotations

import argparse
import gc
import os
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import lightcoco
from lightcoco._base.errors import LightCocoError, RecordError
from lightcoco._base.memory import fit_address_limit
from lightcoco._base.paths import STANDARD_STREAM
from lightcoco._base.urls import is_url, without_secrets
from lightcoco._cli.options import add_command, positive_integer
from lightcoco._cli.output import megabytes, say, say_error

if TYPE_CHECKING:
    from lightcoco._places.lookup import Conversion
    from lightcoco._store.reader import Store


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "convert", run_convert, "convert annotation files into stores", "lightcoco convert train_96voc.json"
    )
    parser.add_argument(
        "sources", nargs="+", metavar="FILE", help=".json, .gz, .zst or archive.zip::member.json; a path, a URL or -"
    )
    parser.add_argument(
        "-o", "--output", metavar="STORE", help="a path or URL; default: FILE with the suffix .lightcoco"
    )
    parser.add_argument(
        "--workers",
        type=positive_integer,
        metavar="N",
        help="threads (default: the usable cores, at most 4)",
    )
    parser.add_argument(
        "--compression", choices=("packed", "none", "zstd"), help="default: as the existing store, else packed"
    )
    parser.add_argument("--force", action="store_true", help="convert even if the store is up to date")
    parser.add_argument("--combine", action="store_true", help="join files, folders or quoted globs into one store")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on a Dask cluster that shares the file system")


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


def run_convert(options: argparse.Namespace) -> int:
    _tune_process()
    from lightcoco._convert.job import ConvertOptions, dask_executor
    from lightcoco._places.opening import convert_named

    if options.output and len(options.sources) > 1 and not options.combine:
        raise LightCocoError("-o names one store. Convert one file at a time, or pass --combine to join them.")
    if STANDARD_STREAM in options.sources and (options.combine or not options.output):
        raise LightCocoError("standard input is converted alone, and has no name. Name its store with -o.")
    status = 0
    with ExitStack() as stack:
        settings = ConvertOptions(options.workers, options.compression, options.force)
        if options.scheduler:
            executor, threads = stack.enter_context(dask_executor(options.scheduler))
            settings = settings._replace(executor=executor, workers=options.workers or threads)
        for name in [options.sources] if options.combine else options.sources:
            started = time.monotonic()
            try:
                conversion = convert_named(name, options.output, options.combine, settings)
            except LightCocoError as error:  # one bad file does not hold up the others
                say_error(error)
                status = 1
            else:
                # Advise opening the source where that finds the store, since a change to it is then noticed.
                source = None if options.output or options.combine else name
                summarise(conversion, time.monotonic() - started, source, options.output)
    return status


def summarise(conversion: Conversion, seconds: float, source: str | None, output: str | None) -> None:
    from lightcoco._store.manifest import read_manifest

    store, manifest = conversion.store, read_manifest(conversion.store.path)
    relative = os.path.relpath(store.path)
    path = str(store.path) if relative.startswith("..") else relative
    path = without_secrets(output) if is_url(output) else path
    say(f"Wrote {path} in {seconds:.1f} s" if conversion.converted else f"{path} is up to date; nothing to do")
    counts = store.images.count, store.annotations.count, len(store.categories)
    tables = (
        "{:,} records" if store.is_items else f"{{:,}} {store.key_of('images')}, {{:,}} annotations, {{:,}} categories"
    )
    say("  " + tables.format(*counts))
    say(f"  {megabytes(manifest.source.size)} source, {megabytes(store.size)} store")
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


def add_export_and_verify(commands: Any) -> None:
    parser = add_command(
        commands, "export", run_export, "write a store back as JSON", "lightcoco export train.lightcoco -o train.json"
    )
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a path, a URL, or - for standard output")
    parser = add_command(
        commands,
        "verify",
        run_verify,
        "check a store's files against their checksums",
        "lightcoco verify train.lightcoco",
    )
    parser.add_argument("store", metavar="STORE")


def run_export(options: argparse.Namespace) -> None:
    lightcoco.export(options.store, options.output)
    # Not when the JSON itself goes to the terminal or a pipe.
    if is_url(options.output) or (options.output != STANDARD_STREAM and os.path.isfile(options.output)):
        say(f"Wrote {without_secrets(options.output)}")


def run_verify(options: argparse.Namespace) -> None:
    lightcoco.verify(options.store)
    say(f"{without_secrets(options.store)}: every file matches its checksum")
