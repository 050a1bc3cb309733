"""Check a shard past 2 GiB, with one column past 2**31 bytes: python -m tools.huge_shard FILE

FILE's annotations must pack to more than that, as 2.4 GB of RLE strings do. It needs twice that in memory.
"""

from __future__ import annotations

import sys
import tempfile

import lightcoco
from lightcoco._convert.job import ConvertOptions
from lightcoco._convert.limits import Sizes
from lightcoco._convert.sources.file import Source
from lightcoco._places.lookup import ensure_store


def main(path: str) -> None:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        options = ConvertOptions(sizes=Sizes(8 << 20, 3 << 30, 1 << 40))
        store = ensure_store(Source(path), folder, options).store
        column = store.blocks[0].records.arrow().column("annotations").buffers()[2].size
        assert column > 2**31, "the file is too small"
        huge, usual = (lightcoco.LightCocoDataset(each, format="coco") for each in (folder, path))
        indices = range(0, len(usual), 97)
        assert len(huge) == len(usual) and all(huge[index] == usual[index] for index in indices)
        assert all(huge.arrays(index)["boxes"].tobytes() == usual.arrays(index)["boxes"].tobytes() for index in indices)
        lightcoco.verify(folder)
        print(f"{len(indices):,} records agree; the shard has {store.size:,} bytes, and one column {column:,}")


if __name__ == "__main__":
    main(sys.argv[1])
