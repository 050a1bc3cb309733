"""Run a call once on each node, and map its result into every rank. Nothing here imports torch.

    api.py, call.py     the flow, and what is being called; scope.py has the globals that it names
    job.py, meeting.py  who belongs together, and where they find the result
    build/              the forked child, what it watches, and results that are kept for later jobs
    result/             the file: planning, writing and reading it
    containers/         lists and dicts that keep edits, over that file or any other lazy source

What the layers above may use:

JOB_VARIABLE
    `_LIGHTCOCO_JOB`. Processes of one node that have the same value in it are one job.
wrap(function, Options(...))
    What `share` does. It takes functions, bound methods, classes (which it leaves untouched), and functions that are
    put on a class: `cls.__init__ = wrap(cls.__init__, options)`. Among the options:
    unasked   The call runs in place in every rank if the builder draws random numbers, asks for its rank, or changes
              a global.
    in_place  Called in each rank with the reason, in place of the warning, before a call runs in place.
    effects   An object with `before()` and `after(what_before_returned)`, which run in the child around the builder.
              What `after` returns is mapped with the result.
Unshareable
    Raised in a builder's child, it makes the call run in place, with its message as the reason.
is_building()
    Whether this is inside a builder's child. Shared calls in there simply run in place.
SharedList.over(source), SharedDict.over(keys, values)
    Containers that keep edits. `source` has `__len__` and `__getitem__`, gives fresh items, and pickles. Of a list:
    fresh()         a picklable snapshot, edits included, whose reads are fresh copies
    take(indices)   a selection that reads nothing
    a + b, SharedList.joined(lists)   a concatenation that reads nothing
    origin()        (source, indices) while it holds only unedited items of one source, else None
    They pass `isinstance(x, list)` and `isinstance(x, dict)`, so ask for SharedList first.
"""

from lightcoco._share.api import share, wrap
from lightcoco._share.build.child import is_building
from lightcoco._share.call import Effects, Options
from lightcoco._share.containers.fresh import FreshList
from lightcoco._share.containers.mappings import SharedDict
from lightcoco._share.containers.sequences import SharedList
from lightcoco._share.job import JOB_VARIABLE
from lightcoco._share.result.refusals import Unshareable

__all__ = [
    "JOB_VARIABLE",
    "Effects",
    "FreshList",
    "Options",
    "SharedDict",
    "SharedList",
    "Unshareable",
    "is_building",
    "share",
    "wrap",
]
