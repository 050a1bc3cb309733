"""The module names by which pickles from lightcoco 0.2 find the stand-ins."""

import sys

from lightcoco._containers import codec, fresh, keeper, mappings, sequences, slots

_MODULES = {
    "codec": codec,
    "fresh": fresh,
    "keeper": keeper,
    "mappings": mappings,
    "sequences": sequences,
    "slots": slots,
    "source": keeper,
    "variants": mappings,
}
sys.modules.update({f"{__name__}.{name}": module for name, module in _MODULES.items()})
