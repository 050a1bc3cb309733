"""Print the fingerprint of a function, for lightcoco/_serve/known.py. Run it where the project imports.

python -m tools.fingerprint detectron2.data.datasets.coco:load_coco_json
"""

from __future__ import annotations

import sys
from importlib import import_module
from operator import attrgetter

from lightcoco._serve.known import detectron2_fingerprint

if __name__ == "__main__":
    for target in sys.argv[1:]:
        module, _, name = target.partition(":")
        print(detectron2_fingerprint(attrgetter(name)(import_module(module))), target)
