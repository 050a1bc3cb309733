"""Starting a script so that every Python process below it installs lightcoco's hooks."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from lightcoco._base.errors import LightCocoError


def become(command: list[str], is_module: bool, pycocotools: bool, leave: list[str]) -> NoReturn:
    """Replace this process with the script.

    The hooks come from a `sitecustomize` on PYTHONPATH. Unlike a patch made here, that reaches ranks however they are
    started: by spawn, by torchrun or by subprocess.
    """
    script, *arguments = command
    if not is_module and not os.path.exists(script):
        # A console script, such as torchrun.
        script = (
            shutil.which(script, path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}") or ""
        )
        if not script or not _is_python(script):
            raise LightCocoError(f"{command[0]}: no such Python script. Name it as you would after `python`.")
    paths = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "_LIGHTCOCO_RUN_PREFIX": sys.prefix,
        "_LIGHTCOCO_RUN_OPTIONS": json.dumps({"pycocotools": pycocotools, "leave": leave}),
    }
    os.execve(sys.executable, [sys.executable, *(["-m"] if is_module else []), script, *arguments], environment)


def _is_python(path: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(512)
    return head.startswith(b"#!") and b"python" in head
