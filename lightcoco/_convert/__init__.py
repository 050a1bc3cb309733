"""From a local source to a store, in two passes and in bounded memory. `_places` decides whether, and where.

convert.py              runs the passes, and publishes the store. Start here
sources/                what is read: one file, an archive's member, or many files as one
scan/                   the first pass: checks the JSON, and spills its records as sorted runs
group.py                the second pass: joins annotations to their images, and writes shards
shapes.py               what kind of annotation file it is
job.py                  a conversion's options, and the threads or the cluster that run its tasks
limits.py               the inputs that are refused
"""
