"""`lightcoco run`: equal data, or left alone with the reason, or a loud failure.

    launch.py, startup/    start the command, so that each Python process below it calls install.py
    job.py                 the options and notices that those processes share
    sharing.py, named.py   calls that go through `share`; those that --share names
    parsing.py             the notice for a large file that a process parses by itself
    fingerprint.py         recognising code that lightcoco has a counterpart of
    detectron2/, mmengine.py, pycocotools/    the hooks of each framework

What install.py imports loads at interpreter start-up, so it imports only the standard library.
"""
