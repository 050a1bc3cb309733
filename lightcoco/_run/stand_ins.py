"""For code that needs a real list or dict where it is given a stand-in: JSON is written alike, and errors say why."""

from __future__ import annotations

import re
import sys
from typing import Any

from lightcoco._base.serialisers import adapt_json

_NAMED = re.compile(r"Shared(List|Tuple|\w*Dict)|_Indexed|StoreList|from lightcoco|lightcoco\.share")


def install() -> None:
    adapt_json(even_without_default=True)
    report = sys.excepthook

    def excepthook(kind: Any, error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        if not isinstance(error, ImportError) and _NAMED.search(str(error)):
            advice = "To give the script the real one, pass --leave with the name of that dataset, or with its file."
            print(f"lightcoco: this error is about what stands in for a list or a dict. {advice}", file=sys.stderr)

    sys.excepthook = excepthook
