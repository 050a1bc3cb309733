"""Optional dependencies."""

from __future__ import annotations

from importlib.util import find_spec

from lightcoco._base.errors import LightCocoError


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise LightCocoError(f'this needs {module}. In a checkout of lightcoco, run: pip install ".[{extra}]"')
