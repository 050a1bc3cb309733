"""lightcoco 0.2 pickled a stand-in as the path of a file that was removed when its job ended.

The rest of such a checkpoint is whole. So it loads, with a warning, and only the lost container raises when it is used.
"""

from __future__ import annotations

import warnings
from typing import Any, NoReturn

from lightcoco._base.errors import LightCocoError
from lightcoco._containers.keeper import Source


def _lost(*_: Any) -> NoReturn:
    raise LightCocoError(
        "this list or dict is lost: an earlier lightcoco saved it as the path of a file that is gone. "
        "Replace it with the one that your code builds, or delete it from the checkpoint"
    )


class LostFile(Source):
    def __init__(self, path: Any = None, stamp: str | None = None) -> None:
        warnings.warn(
            "lightcoco: this pickle holds a list or dict that an earlier lightcoco saved as the path of a file that is "
            "gone. All else in it is whole, and only that container raises when it is used.",
            stacklevel=2,
        )

    def __getitem__(self, number: int) -> NoReturn:
        _lost()


class LostNumbers:
    """The order of a lost container, or the index of its keys."""

    def numbers(self) -> LostNumbers:
        return self

    __len__ = __getitem__ = __array__ = _lost
