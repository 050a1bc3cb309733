"""What the plots share."""

from __future__ import annotations

import warnings
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from lightcoco._base.access import PUBLIC, Access
from lightcoco._base.errors import printable
from lightcoco._base.extras import require
from lightcoco._base.outputs import checked_output, replacing
from lightcoco._base.paths import PathLike


def checked_plot(path: PathLike) -> Path:
    require("matplotlib", "plot")
    return checked_output(path, (".png", ".svg", ".pdf"))


@contextmanager
def figure(path: Path, size: tuple[float, float], access: Access = PUBLIC) -> Iterator[Any]:
    """A figure that is saved on leaving. It avoids pyplot, so that no window opens and no backend is chosen."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    style: Any = {"text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = Figure(figsize=size, dpi=100, constrained_layout=True)
        yield drawing
        with replacing(path, access) as file:
            drawing.savefig(file, format=path.suffix[1:].lower())


def one_line(value: object, width: int) -> str:
    """A value from a user's file, shortened and without control characters."""
    text = printable(str(value)[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"
