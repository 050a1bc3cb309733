"""The command line: it parses options and prints. Each command imports its work only when it runs."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any, NoReturn, Sequence

from lightcoco._base.errors import LightCocoError
from lightcoco._base.memory import is_out_of_memory, memory_advice
from lightcoco._base.urls import is_unsafe, scrubbed
from lightcoco._base.version import __version__
from lightcoco._cli import cache, convert, inspect, reshape, run, watch
from lightcoco._cli.command import say_error


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._given = sys.argv[1:] if args is None else args
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        """The message quotes arguments or their parts, which may be URLs with secrets."""
        if any(map(is_unsafe, self._given)):
            message = "the arguments are wrong, and are not shown since one may hold a password"
        super().error(scrubbed(message))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="lightcoco",
        description="COCO-style annotations as memory-mapped Arrow shards that all ranks and workers share.",
        epilog="Example: lightcoco convert train.json",
    )
    parser.add_argument("--version", action="version", version=f"lightcoco {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (convert, inspect, reshape, run, watch, cache):
        module.add_commands(commands)
    options = vars(parser.parse_args(arguments))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return options.pop("run")(**options) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 141
    except (LightCocoError, OSError) as error:
        say_error(error)
        return 1
    except (MemoryError, RuntimeError, ImportError) as error:
        if not is_out_of_memory(error):
            raise
        say_error(LightCocoError(memory_advice()))
        return 1
    except KeyboardInterrupt:
        print("lightcoco: interrupted", file=sys.stderr)
        return 130
