"""Python imports this at start-up in every process below `lightcoco run`."""

import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec

_HERE = os.path.dirname(os.path.abspath(__file__))


def _install() -> None:
    options = json.loads(bytes.fromhex(os.environ.get("PYTHON_LIGHTCOCO_RUN", "")) or "{}")
    if options.get("prefix") == sys.prefix and find_spec("lightcoco") is None:  # `python -m lightcoco` in a checkout
        sys.path.append(os.path.normpath(os.path.join(_HERE, "..", "..", "..")))
    # The command may start tools of other environments, which have no lightcoco, or one without `_containers`.
    if options and find_spec("lightcoco") and find_spec("lightcoco._containers"):
        import_module("lightcoco._run.install").install()


# This file hides any other sitecustomize. So it steps out of the way, and imports that name again. If there is no
# other, the ImportError is the one that Python expects.
_this_module = sys.modules.pop("sitecustomize")  # the variable keeps this module alive while it runs
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _HERE]
try:
    import_module("sitecustomize")
finally:
    _install()
