"""Moving what a program has built to files that the processes of a node map together. Nothing here imports torch.

There are two ways in. `moving.move` replaces the large containers under an object, after each process has built its
own. `once.api.share` takes the user's word that one build may serve every rank, and falls back on `move` in any doubt.

    moving.py, holders.py   moving containers in place, and finding what refers to them
    once/                   `share`: who builds, what is watched meanwhile, and results that are kept for later jobs
    result/                 the file: surveying containers, writing them, and reading them back as stand-ins
    turns.py, board.py      how many processes build at once, and what they tell one another
    progress.py             whether a process that builds is still at work
    job.py, peers.py        which processes belong together, and which of them may yet ask for a result
    folders.py              the folders in which they meet
    heap.py, room.py        measuring this process's memory, and the memory that is free
    holding.py              reading a stand-in's records into memory, if there is room
    loading.py              `json.load` through the kernel
    watching.py             noticing what a builder does
    frameworks.py           detectron2's and mmengine's serialised lists

Other packages may not import holders.py, result/, or anything in once/ but api.py.
"""
