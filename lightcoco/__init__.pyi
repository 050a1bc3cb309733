from ._base.errors import LightCocoError as LightCocoError
from ._base.errors import RecordError as RecordError
from ._base.errors import SourceError as SourceError
from ._base.errors import StoreError as StoreError
from ._move.loading import load as load
from ._move.once.api import share as share
from ._places.opening import convert as convert
from ._places.opening import export as export
from ._places.opening import verify as verify
from ._serve.coco.api import COCO as COCO
from ._serve.records.batching import collate as collate
from ._serve.records.dataset import LightCocoDataset as LightCocoDataset
from ._tools.inspect.info import info as info
from ._tools.inspect.show import show as show
from ._tools.reshape.edit import edit as edit
from ._tools.reshape.merge import merge as merge
from ._tools.reshape.split import split as split
from ._tools.reshape.subset import subset as subset
from ._tools.validate.validate import validate as validate
from ._tools.watch.watch import watch as watch

__version__: str
