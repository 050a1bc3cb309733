"""`lightcoco run`: equal data, or left alone with the reason, or a loud failure.

    launch.py, startup/    start the command, so that each Python process below it calls install.py
    job.py                 the options and notices that those processes share
    builders.py            what happens around any code that builds a dataset: a turn, then a move
    reports.py, summary.py the lines that say what was moved, what stays, and what the job took
    datasets.py, detectron2.py, mmengine.py    where those builders are found: in torch, and in each framework
    named.py               the builders that --share names
    pycocotools.py         COCO objects that read from a store
    scans.py               holding the records of a list that the script searches again and again

What install.py imports loads at interpreter start-up, so it imports only the standard library.
"""
