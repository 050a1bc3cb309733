"""COCO-style annotations as memory-mapped Arrow shards that all ranks and workers share."""

from importlib import import_module

import lazy_loader

from lightcoco import _saved
from lightcoco._base.patching import after_import as _after_import
from lightcoco._base.version import __version__ as __version__

# __init__.pyi lists the public names. They load on first use, so that the command line never imports torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_saved.install()
# This cannot wait until LightCocoDataset is asked for: by then the catalog may be calling the function that asks.
_after_import("detectron2.data", lambda _: import_module(f"{__name__}._serve.detectron2.hooks").install())
