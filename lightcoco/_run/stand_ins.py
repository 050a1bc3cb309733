"""For code that needs a real list or dict where it is given a stand-in: JSON is written alike, and errors say why."""

from __future__ import annotations

import json.encoder
import re
import sys
from typing import Any

_NAMED = re.compile(r"Shared(List|Tuple|\w*Dict)|_Indexed|StoreList|from lightcoco|lightcoco\.share")


def install() -> None:
    encoder: Any = json.encoder
    make_encoder, report = encoder.c_make_encoder, sys.excepthook

    # With `default=str`, json's C encoder would silently write a stand-in's repr.
    def c_make_encoder(markers: Any, default: Any, *others: Any) -> Any:
        def real_or_default(value: Any) -> Any:
            if type(value).__module__.startswith("lightcoco.") and isinstance(value, (list, tuple, dict)):
                return dict(value.items()) if isinstance(value, dict) else list(value)
            return default(value)

        return make_encoder(markers, real_or_default, *others)

    def excepthook(kind: Any, error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        if not isinstance(error, ImportError) and _NAMED.search(str(error)):
            advice = "To give the script the real one, pass --leave with the name of that dataset, or with its file."
            print(f"lightcoco: this error is about what stands in for a list or a dict. {advice}", file=sys.stderr)

    encoder.c_make_encoder, sys.excepthook = make_encoder and c_make_encoder, excepthook
