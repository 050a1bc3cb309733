"""Python imports this at start-up in every process below `lightcoco run`."""

import json
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec

_HERE = os.path.dirname(os.path.abspath(__file__))

# This file hides any other sitecustomize, so run that too.
_hidden = PathFinder.find_spec("sitecustomize", [path for path in sys.path if os.path.abspath(path) != _HERE])
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(module_from_spec(_hidden))

_options = json.loads(os.environ.get("_LIGHTCOCO_RUN", "{}"))
if _options.get("prefix") == sys.prefix and find_spec("lightcoco") is None:  # `python -m lightcoco` in a checkout
    sys.path.append(os.path.normpath(os.path.join(_HERE, "..", "..", "..")))

# The command may start tools of other environments, which have no lightcoco, or an older one.
if _options and find_spec("lightcoco") and find_spec("lightcoco._run"):
    from lightcoco._run.install import install

    install()
