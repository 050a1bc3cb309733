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

# The script may start tools of other environments, which have no lightcoco.
if os.environ.get("_LIGHTCOCO_RUN_PREFIX") == sys.prefix:
    if find_spec("lightcoco") is None:  # `python -m lightcoco` in a checkout
        sys.path.append(os.path.normpath(os.path.join(_HERE, "..", "..", "..")))
    from lightcoco._run.imports import install

    install(**json.loads(os.environ["_LIGHTCOCO_RUN_OPTIONS"]))
