"""`lightcoco cache` and `lightcoco cache prune`."""

from __future__ import annotations

import argparse
import time
from typing import TYPE_CHECKING, Any

from lightcoco._base.errors import LightCocoError
from lightcoco._cli.options import add_command, amount, byte_size
from lightcoco._cli.output import megabytes, say, say_json

if TYPE_CHECKING:
    from lightcoco._tools.cache import Entry

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "cache", show, "show what the cache directory holds, or prune it", "lightcoco cache")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser = add_command(
        parser.add_subparsers(title="commands", metavar="COMMAND"),
        "prune",
        prune,
        "remove what is old or too much, but nothing that is in use",
        "lightcoco cache prune --older-than 30d --max-size 100GB",
    )
    parser.add_argument("stores", nargs="*", metavar="STORE", help="drop these stores' previous generations instead")
    parser.add_argument("--older-than", type=amount(_SECONDS), metavar="AGE", help="since last use, as in 12h or 30d")
    parser.add_argument("--max-size", type=byte_size, metavar="SIZE", help="as in 100GB; 0 removes all it can")


def show(options: argparse.Namespace) -> None:
    from lightcoco._base.paths import user_cache
    from lightcoco._tools.cache import entries

    found = entries()
    if options.json:
        say_json([{**entry._asdict(), "path": str(entry.path)} for entry in found])
        return
    if found:
        say(f"{'kind':13} {'size':>12}  {'last use':16}  source", *map(_line, found))
    say(f"{megabytes(sum(entry.size for entry in found))} in {user_cache()}")


def prune(options: argparse.Namespace) -> None:
    from lightcoco._tools.cache import drop_previous, prune

    if options.stores and (options.older_than, options.max_size) != (None, None):
        raise LightCocoError("--older-than and --max-size are for the cache directory. Give them without a store.")
    for name in options.stores:
        size = drop_previous(name)
        say(f"{name}: freed {megabytes(size)}" if size else f"{name}: it has no previous generation")
    if not options.stores:
        freed = 0
        for entry in prune(options.older_than, options.max_size):
            say(_line(entry))
            freed += entry.size
        say(f"Freed {megabytes(freed)}")


def _line(entry: Entry) -> str:
    last_use = "in use" if entry.in_use else time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_use))
    return f"{entry.kind:13} {megabytes(entry.size):>12}  {last_use:16}  {entry.source or entry.path}"
