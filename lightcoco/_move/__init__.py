"""Moving what a program has built to files that the processes of a node map together. Nothing here imports torch.

There are two ways in. `builders.building` lets each process build in its turn, and then moves the large containers.
`once.api.share` takes the user's word that one build may serve every rank, and falls back on moving in any doubt.

    builders.py             what happens around a builder, and at a DataLoader
    job.py, summary.py      the options of `lightcoco run`, and its log
    moving.py               moving containers in place
    plain_data.py, holders.py    which containers may be moved, and what refers to them
    result/                 the file: surveying containers, writing them, and reading them back as stand-ins
    once/                   `share`: who builds, what is watched meanwhile, and results that are kept for later jobs
    turns.py, board.py      how many processes build at once, and what they tell one another
    peers.py, folders.py    which processes belong together, and the folders in which they meet
    heap.py, room.py        measuring this process's memory, and the memory that is free
    scans.py                holding the records of a list that the script searches again and again
    loading.py              `json.load` through the kernel
    watching.py             noticing what a builder does

Other packages may not import holders.py, result/, or anything in once/ but api.py.
"""
