"""`lightcoco cache` and `lightcoco cache prune`."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from lightcoco._base.errors import LightCocoError
from lightcoco._base.log import size_text
from lightcoco._cli.command import Command, amount, byte_size, say, say_report

if TYPE_CHECKING:
    from lightcoco._tools.cache import Entry

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def add_commands(commands: Any) -> None:
    add = Command(commands, "cache", show, "show what the cache directory holds, or prune it", "lightcoco cache")
    add.json()

    summary = "remove what is old or too much, but nothing that is in use"
    example = "lightcoco cache prune --older-than 30d --max-size 100GB"
    add = Command(add.parser.add_subparsers(title="commands", metavar="COMMAND"), "prune", prune, summary, example)
    add.value("stores", "STORE", "drop these stores' previous generations instead", nargs="*")
    add.value("--older-than", "AGE", "since last use, as in 12h or 30d", type=amount(_SECONDS))
    add.value("--max-size", "SIZE", "as in 100GB; 0 removes all it can", type=byte_size)


def show(as_json: bool) -> None:
    from lightcoco._base.paths import user_cache
    from lightcoco._tools.cache import entries

    found = entries()
    lines = [f"{'kind':13} {'size':>12}  {'last use':16}  source", *map(_line, found)] if found else []
    lines.append(f"{size_text(sum(entry.size for entry in found), 'MB')} in {user_cache()}")
    say_report([{**entry._asdict(), "path": str(entry.path)} for entry in found], lines, as_json)


def prune(stores: list[str], older_than: float | None, max_size: float | None, **options_of_cache: Any) -> None:
    from lightcoco._tools.cache import drop_previous, prune

    if stores and (older_than, max_size) != (None, None):
        raise LightCocoError("--older-than and --max-size are for the cache directory. Give them without a store.")
    for name in stores:
        size = drop_previous(name)
        say(f"{name}: freed {size_text(size, 'MB')}" if size else f"{name}: it has no previous generation")
    if not stores:
        freed = 0
        for entry in prune(older_than, max_size):
            say(_line(entry))
            freed += entry.size
        say(f"Freed {size_text(freed, 'MB')}")


def _line(entry: Entry) -> str:
    last_use = "in use" if entry.in_use else time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_use))
    return f"{entry.kind:13} {size_text(entry.size, 'MB'):>12}  {last_use:16}  {entry.source or entry.path}"
