"""From a JSON file to a store, in two passes and in bounded memory. Callers come through `lightcoco/_open.py`.

lookup.py               finds a source's current store, and has it converted if there is none
unasked.py              the same for code that did not ask for a store
convert.py              runs the passes, and publishes the store
scan/                   the first pass: checks the JSON, and spills its records as sorted runs
group/                  the second pass: joins annotations to their images, and writes shards
sources/, places/       what is read: files and archives on this node, and copies of what is elsewhere
shapes.py               what kind of annotation file it is
job.py, cluster.py      a conversion's options, and the threads or the cluster that run its tasks
progress.py             the bar that a terminal shows
limits.py, guard.py     the inputs and the outputs that are refused
"""
