"""`lightcoco run`: the launcher, and the hooks that lead from a script's libraries to `_serve` and `_move`.

    launch.py, startup/    start the command, so that each Python process below it calls install.py
    datasets.py            torch's Dataset and DataLoader
    detectron2.py, mmengine.py, pycocotools.py    each library's way of loading
    named.py               the builders that --share names

What install.py imports loads at interpreter start-up, so it must not import numpy, pyarrow or psutil.
"""
