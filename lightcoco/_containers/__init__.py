"""Stand-ins: lists, tuples and dicts that read their items on demand, and keep edits to them.

The contract
    A stand-in behaves as the container that it replaces. These operations are lazy, so they hold only the items that
    the program refers to:

        sequences   len, indexing, slices, iteration, `in`, index, count, +, *, copy, deepcopy
        lists       also assignment, del, append, insert, extend, +=, pop, remove, clear, reverse, sort
        dicts       len, look-ups, `in`, get, iteration, keys, values, items, copy, deepcopy, assignment, del, pop,
                    setdefault, update, clear

    Every other method makes the real container and asks that. So does pickling, except while multiprocessing starts a
    process. Python cannot hide two things: `type(x) is list` is false, and the `id()` of a record means nothing once
    nobody holds it.

    A stand-in is no subclass of list or dict, since C code would silently see the empty storage of one. It only claims
    that class to `isinstance`, so Python code takes its usual branch, and C code that needs the real thing raises.

The files
    stand_in.py                what all stand-ins have in common
    libraries.py               the libraries that must be handed the real container
    frameworks.py              detectron2's and mmengine's lists of pickles, which read from a stand-in instead
    sequences.py, mappings.py  the stand-ins themselves
    slots.py                   which record stands at each place of a sequence
    keeper.py                  reads records from a source, and keeps the edits to them
    plain_keeper.py            what the kernel does for it, in Python
    fresh.py                   a snapshot whose reads are copies
    codec.py                   how a record is pickled
    graph.py, references.py    walking the parts of a record, and telling whether anything else refers to them
"""

from lightcoco._containers.fresh import FreshList
from lightcoco._containers.keeper import Keeper, Source
from lightcoco._containers.mappings import SharedDefaultDict, SharedDict, SharedOrderedDict
from lightcoco._containers.sequences import SharedList, SharedSequence, SharedTuple
from lightcoco._containers.slots import Slots
from lightcoco._containers.stand_in import StandIn

__all__ = [
    "FreshList",
    "Keeper",
    "SharedDefaultDict",
    "SharedDict",
    "SharedList",
    "SharedOrderedDict",
    "SharedSequence",
    "SharedTuple",
    "Slots",
    "Source",
    "StandIn",
]
